"""Methods by name, model folders, and the way from a model to a mask."""
