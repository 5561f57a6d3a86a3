"""The DICOM listener."""
