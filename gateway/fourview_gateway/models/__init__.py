"""The models in service: their health, their changes, and scoring in shadow."""
