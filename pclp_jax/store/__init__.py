"""What is saved for later: the model format, and the migration of everything that earlier releases stored."""
