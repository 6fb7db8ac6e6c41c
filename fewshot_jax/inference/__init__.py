"""Masks for new pictures from a few labelled ones: the `Segmenter`, and `fewshot segment`."""
