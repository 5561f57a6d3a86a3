"""Data sets, phantoms, models, training and evaluation."""
