"""The picture half of SAM 2.1 (Ravi et al., 2024), which outlines what a click or box points at."""
