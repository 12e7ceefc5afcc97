"""The table of jobs."""

FORMAT_2 = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    owner TEXT NOT NULL,
    state TEXT NOT NULL,
    slot TEXT,
    key TEXT,
    task INTEGER,
    created_at REAL NOT NULL,
    started_at REAL,
    ended_at REAL,
    cancelled TEXT,
    notice TEXT,
    spec TEXT NOT NULL,
    result TEXT
);
CREATE INDEX jobs_open ON jobs (state, slot) WHERE ended_at IS NULL;
CREATE UNIQUE INDEX jobs_by_key ON jobs (owner, key) WHERE key IS NOT NULL;
CREATE UNIQUE INDEX one_job_a_slot ON jobs (slot) WHERE state = 'running';
"""
