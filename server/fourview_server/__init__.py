"""Start and watch Triton, and give it our CPU backend."""
