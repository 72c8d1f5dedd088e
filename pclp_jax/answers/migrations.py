"""The SQL that brings a file of answers from each earlier format to the next."""

_FROM_1 = "CREATE TABLE lists (name BLOB PRIMARY KEY, tags TEXT NOT NULL);"

# Format 2 stored a merge as the answers that it changed. Those stay, and later rows of the table bring only yeses.
_FROM_2 = """
    CREATE TABLE project (id TEXT NOT NULL);
    INSERT INTO project VALUES (lower(hex(randomblob(16))));
    ALTER TABLE actions ADD COLUMN request TEXT;
    CREATE UNIQUE INDEX requests ON actions (request);
    ALTER TABLE tags RENAME COLUMN origin TO former_names;
    ALTER TABLE tags ADD COLUMN merged_into INTEGER REFERENCES tags;
    ALTER TABLE tags ADD COLUMN merge_rule TEXT;
    ALTER TABLE tags ADD COLUMN table_names TEXT NOT NULL DEFAULT '';
    ALTER TABLE tags ADD COLUMN table_description TEXT;
    UPDATE tags SET table_names = former_names, merged_into = (SELECT tag FROM answers WHERE action = removed_by);
    UPDATE tags SET merge_rule = 'yeses' WHERE merged_into IS NOT NULL;
    CREATE TABLE table_rows (name BLOB PRIMARY KEY, group_name TEXT NOT NULL, set_aside INTEGER NOT NULL);
"""

SCRIPTS = {1: _FROM_1, 2: _FROM_2}
"""The script that upgrades each format."""
