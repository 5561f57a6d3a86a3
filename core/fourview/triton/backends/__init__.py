"""Python backends that Triton loads."""
