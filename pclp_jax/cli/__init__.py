"""The commands, and the workdirs that they write."""
