"""Reports, and their delivery."""
