"""DICOM in three steps: `headers` describes each file, `series` picks and stacks, `pixels` decodes."""
