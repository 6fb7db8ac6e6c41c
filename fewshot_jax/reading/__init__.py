"""Turns files, as people's tools save them, into arrays. It needs neither JAX nor TFDS.

`pictures`, `masks`, `keypoints` and `tables` read one kind of content in any form. `labelme`,
`instances` (COCO) and `voc` read one tool's files, and `layouts` finds them in a folder, for
training and for `labelled`, which reads supports. `fitting` brings a mask to its picture, and
`squashing` brings both to a model's input.
"""
