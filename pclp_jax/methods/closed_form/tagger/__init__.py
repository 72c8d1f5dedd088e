"""The tagger: `pclp_direct` with the class names as a second pseudo-label generator, so it needs no label."""
