"""The labelling page's answers: their SQLite file, and the labels that they amount to."""
