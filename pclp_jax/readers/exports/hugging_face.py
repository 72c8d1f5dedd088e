"""Hugging Face's image folders: a metadata file beside the pictures, or in each split's folder.

It is a table with a column `file_name`, and is read as such. Pictures within Parquet files are read by `shards`.
"""

FILE_NAMES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
PATTERNS = tuple(depth + name for depth in ("", "*/", "data/*/") for name in FILE_NAMES)
