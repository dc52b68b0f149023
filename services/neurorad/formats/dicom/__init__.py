"""DICOM. Everything up to a series' geometry comes from headers alone; only the last step reads pixels.

`headers` describes each file, `study` groups the files and `choice` picks a series. `stack` places its
frames, and `series` or `segmentation` fills in the voxels.
"""
