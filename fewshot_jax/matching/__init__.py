"""Semantic correspondence as a task: pairs of pictures with keypoints, flow and PCK."""
