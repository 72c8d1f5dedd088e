"""The page that `pclp label` serves.

On disk:    store (SQLite), identity (finding a picture again), reader (the answers as training labels)
In memory:  album (the pictures), sheet (the labels at one moment), book (every change to them), tagging (names, merges)
Behind it:  features (the cache, filled in the background), learner (the refits), project (all of these)
In front:   screens (what each shows), export, messages and api (the JSON), guard, server, and static/
"""
