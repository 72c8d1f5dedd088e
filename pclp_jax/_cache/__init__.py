"""The cache folder as a whole: what it holds, what running jobs use, and its bound."""
