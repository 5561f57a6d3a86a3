"""Other machines: their addresses, and how to call them."""
