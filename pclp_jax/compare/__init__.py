"""`pclp compare`: methods side by side, over data sets, shares, seeds and swept keys.

`grid` says which runs there are, `cells` makes and keeps each, and `command` drives them. `scores` holds the
statistics, from which `tables` and `plots` write the output.
"""
