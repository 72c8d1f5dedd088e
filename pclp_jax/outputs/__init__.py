"""Files that leave the program for people and other tools: tables of tags, and XMP sidecars."""
