"""DICOM in, durable state, results out. docs/architecture.md shows the way of a study."""
