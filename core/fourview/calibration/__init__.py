"""Set a model's threshold, and calibrate its scores, on a site's own outcomes. It needs no torch."""
