"""The table of timers, as each migration makes or changes it."""

TABLES = """
CREATE TABLE timers (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    recipient TEXT NOT NULL,
    priority INTEGER NOT NULL,
    next_at REAL NOT NULL,
    interval REAL,
    cron TEXT,
    zone TEXT,
    task INTEGER,
    last_beat TEXT,
    beats INTEGER NOT NULL,
    bounced INTEGER,
    body TEXT NOT NULL
);
CREATE INDEX timers_by_time ON timers (next_at);
CREATE INDEX timers_by_task ON timers (task) WHERE task IS NOT NULL;
"""

FORMAT_2 = """
ALTER TABLE timers ADD COLUMN delay REAL;
ALTER TABLE timers ADD COLUMN told_of_pause INTEGER NOT NULL DEFAULT 0;
"""
