"""The page that `pclp label` serves.

On disk:    store (SQLite), identity (finding a picture again), reader (the answers as training labels)
In memory:  collection (the pictures), editor (every change to the labels), tagging (names, merges)
Behind it:  features (the cache, filled in the background), trainer (the refits), project (all of these)
In front:   screens (what each shows), export, messages and api (the JSON), guard, server, and static/
"""
