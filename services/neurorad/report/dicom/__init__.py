"""A result as DICOM objects of the study that it describes, and as a PDF."""
