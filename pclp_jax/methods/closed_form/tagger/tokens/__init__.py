"""The tagger on texts: a detector of words for each class, which starts as its name and learns from the labels."""
