"""The exports of labelling tools and photo managers. Each is known by its structure, and read as `Annotations`."""
