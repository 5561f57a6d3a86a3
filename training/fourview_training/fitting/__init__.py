"""Train a model, and fit its calibration."""
