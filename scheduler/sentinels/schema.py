"""The table of sentinels, as the first migration makes it."""

TABLES = """
-- The keeper finds new ones by their number, so none may be used twice.
CREATE TABLE sentinels (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    state TEXT NOT NULL,
    armed_at REAL NOT NULL,
    deadline REAL NOT NULL,
    task INTEGER,
    terms TEXT NOT NULL,
    waiting_for TEXT NOT NULL,
    memory TEXT NOT NULL,
    seen TEXT,
    notice TEXT,
    successor TEXT,
    ended_at REAL
);
CREATE INDEX sentinels_armed ON sentinels (owner) WHERE state = 'armed';
CREATE INDEX sentinels_by_task ON sentinels (task) WHERE task IS NOT NULL;
"""
