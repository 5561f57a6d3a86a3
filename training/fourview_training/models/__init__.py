"""Define the two networks and their parts."""
