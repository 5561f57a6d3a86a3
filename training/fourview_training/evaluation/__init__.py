"""Judge trained runs on a manifest, and write the report."""
