"""From stored pixels to the view that a model sees."""
