"""Score any number of studies on disk: on every core or on a Ray cluster, and resumably."""
