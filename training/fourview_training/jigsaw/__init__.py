"""Pre-train a backbone on a 3x3 jigsaw puzzle, and run the experiment that judges it."""
