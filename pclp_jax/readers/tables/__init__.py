"""The readers of tables: `label_table.read` for the labels of pictures or rows, and `features.read` for features.

Both take three steps.

1. `rows.read` gives the cells of a text file, a workbook or Parquet, and settles the encoding, delimiter and sheet.
2. `infer_schema`, in the same module as `read`, works out the `TableSchema` or refuses an ambiguous table. `header`
   finds the titles; `feature_labels`, `authorship` and the modules `*_column(s)` give each column its role; and
   `cell_values` says what the cells mean. A new habit of writing tables gets a key of `data`, not a new guess.
3. `labels.annotations` reads the rows by that schema alone.

Two things are decided later, from the labels that were read: `late_tags` finds tags that start partway down a table,
and `run_lists` finds what a person changed in a table that `infer_schema` recognised as a run's own.

Throughout, `source` names the table in messages, and a mapping `titles` holds, by position, the titles of the columns
that are still in question. The keys in `options` override the guesses.
"""
