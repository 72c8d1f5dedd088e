"""The page that `pclp label` serves. Its answers are stored by `pclp_jax.answers`.

In memory:  collection (the examples), editor (every change to the labels), table_copy (the user's table)
Behind it:  features (the cache, filled in the background), trainer (the refits), project (all of these)
In front:   guesses, passages and screens (what each shows), export, commands, messages and api (the JSON), auth,
            server, static/
"""
