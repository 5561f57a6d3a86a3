"""Self-supervised pre-training on a 3x3 jigsaw puzzle, and the experiment that judges it."""
