"""Active learning: which examples to label next, which labels to check, and when to stop."""
