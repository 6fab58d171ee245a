"""One training run, and the folder that records it."""
