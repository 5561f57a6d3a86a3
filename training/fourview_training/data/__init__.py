"""Turn data sets and phantoms into batches."""
