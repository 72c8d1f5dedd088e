"""The model format, atomic commits, and the migration of everything that earlier releases stored."""
