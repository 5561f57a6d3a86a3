"""From data sets and phantoms to batches."""
