"""What the data cannot estimate, found when a model is built."""
