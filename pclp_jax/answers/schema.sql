-- The answers of `pclp label`. PRAGMA user_version holds the format, and application_id marks the file as ours.
-- Answers are only ever added: an entry's value is its latest answer whose action has not been undone.

CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,                 -- label, skip, review, check, merge or remove
    time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP,
    undone INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE tags (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    description TEXT NOT NULL DEFAULT '',
    origin TEXT NOT NULL,               -- Its first name, by which the user's table and data.classes go on knowing it.
    removed_by INTEGER REFERENCES actions
);

-- Only pictures that have an answer. The last four columns find one again after it was moved or edited.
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

-- The estimate's history.
CREATE TABLE rounds (
    answers INTEGER PRIMARY KEY,
    labeled INTEGER NOT NULL,
    mAP REAL NOT NULL,
    low REAL NOT NULL,
    high REAL NOT NULL
);
