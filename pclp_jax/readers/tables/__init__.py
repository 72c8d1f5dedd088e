"""Tables, in three steps.

1. `rows` gives the cells of a text file, a workbook, Parquet or JSON records.
2. `label_table` or `feature_layout` finds the header and each column's role, and `meanings` what the cells mean. The
   modules named `*_column(s)` and `feature_labels` each look for one role. The result is a `Layout`. All guessing, and
   every refusal of an ambiguous table, happens here.
3. `labels` reads the rows by that layout, and guesses nothing.
"""
