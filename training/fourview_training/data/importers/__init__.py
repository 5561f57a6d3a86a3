"""Read the layout of each kind of data set."""
