"""What labelling tools and photo managers write, each known by its structure. A reader gives `Annotations`."""
