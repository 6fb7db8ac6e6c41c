"""The segmentation task: its episodes, scores and protocols."""
