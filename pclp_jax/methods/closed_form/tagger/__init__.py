"""The tagger: self-training from the class names' zero-shot scores, so it needs no label."""
