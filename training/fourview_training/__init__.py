"""Import data sets, and train and evaluate the models."""
