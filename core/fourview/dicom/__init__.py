"""What a DICOM header says: identity, side, view and kind."""
