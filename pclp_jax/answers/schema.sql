-- The answers of `pclp label`. PRAGMA user_version holds the format, and application_id marks the file as ours.
-- Answers are only ever added: an entry's value is its latest answer whose action has not been undone.

-- One row. By it, a browser tab knows the file again after a restart.
CREATE TABLE project (id TEXT NOT NULL);
INSERT INTO project VALUES (lower(hex(randomblob(16))));

CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,                 -- label, skip, review, check, add, edit, merge, remove or undo
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    undone INTEGER NOT NULL DEFAULT 0,
    request TEXT                        -- The page's name for it. A request that is sent again is not done again.
);
CREATE UNIQUE INDEX requests ON actions (request);

CREATE TABLE tags (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    former_names TEXT NOT NULL,         -- The names that it has had, one on each line. Tables and rules may use any.
    removed_by INTEGER REFERENCES actions,
    merged_into INTEGER REFERENCES tags,
    merge_rule TEXT,                    -- How the tags are joined whenever the answers are read: see snapshot.py.
    table_names TEXT NOT NULL DEFAULT '', -- Its names in the user's table and data.classes, when those were last read.
    table_description TEXT              -- Its description there. One that has changed since replaces `description`.
);

-- Only pictures that have an answer. The last four columns find one again after it was moved or edited.
-- A text is stored here too: `name` is its row's, and `digest` is its id from data/text_ids.py, by which it is found.
CREATE TABLE pictures (
    id INTEGER PRIMARY KEY,
    name BLOB NOT NULL,                 -- The path below the folder, as the file system's bytes.
    present INTEGER NOT NULL DEFAULT 1, -- Whether it was found when the page last opened.
    size INTEGER,
    stamp TEXT,
    digest TEXT,
    sketch BLOB
);

CREATE TABLE answers (
    action INTEGER NOT NULL REFERENCES actions,
    picture INTEGER NOT NULL REFERENCES pictures,
    tag INTEGER REFERENCES tags,        -- NULL: the picture was skipped.
    value INTEGER                       -- 1, 0, or NULL for unsure.
);

-- A copy of the user's own labels, made anew whenever the page opens with them. Answers override it.
-- Here and in the next two tables, a text's `name` is its id, a hyphen, and its number among its copies.
CREATE TABLE given (
    name BLOB PRIMARY KEY,
    yes TEXT NOT NULL,                  -- JSON lists of tag ids.
    no TEXT NOT NULL
);

-- Which of those labels only a list of tags gave, so that a no among them may be an omission.
CREATE TABLE lists (
    name BLOB PRIMARY KEY,
    tags TEXT NOT NULL                  -- A JSON list of tag ids.
);

-- What else the user's table said of a picture when the page last opened, so that a run sees the same rows.
CREATE TABLE table_rows (
    name BLOB PRIMARY KEY,
    group_name TEXT NOT NULL,           -- Its value of data.group_column, or ''.
    set_aside INTEGER NOT NULL          -- Whether it is for validation or testing.
);

-- The estimate's history.
CREATE TABLE rounds (
    answers INTEGER PRIMARY KEY,
    labeled INTEGER NOT NULL,
    mAP REAL NOT NULL,
    low REAL NOT NULL,
    high REAL NOT NULL
);
