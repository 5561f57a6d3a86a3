"""A study's life: what is decided about it, and the work that follows."""
