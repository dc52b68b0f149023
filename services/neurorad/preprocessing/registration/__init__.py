"""Aligning images with each other and with the MNI template."""
