"""From a run to a Triton model repository."""
