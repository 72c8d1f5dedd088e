"""The code that only opens what earlier releases stored. Today's formats are read without it."""
