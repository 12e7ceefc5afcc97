"""The tables of outside callers and their tasks."""

TABLES = """
-- `token` is a hash. A caller that was removed has none, and stays for the sake of late mail.
CREATE TABLE a2a_callers (
    name TEXT PRIMARY KEY,
    token TEXT UNIQUE,
    standing TEXT NOT NULL,
    added_at REAL NOT NULL
) WITHOUT ROWID;

-- Each task as its caller sees it. `message` is its first request.
CREATE TABLE a2a_tasks (
    message INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    caller TEXT NOT NULL,
    agent TEXT NOT NULL,
    context TEXT NOT NULL,
    changed_at REAL NOT NULL,
    state TEXT NOT NULL,
    note TEXT,
    said INTEGER,
    digest TEXT,
    size INTEGER NOT NULL
);
CREATE INDEX a2a_tasks_by_change ON a2a_tasks (caller, agent, changed_at);
CREATE INDEX a2a_tasks_by_digest ON a2a_tasks (digest) WHERE digest IS NOT NULL;
CREATE INDEX a2a_tasks_open ON a2a_tasks (caller)
    WHERE state IN ('submitted', 'working', 'input-required');

-- What the caller and the agent have said to each other in a task.
CREATE TABLE a2a_turns (
    message INTEGER PRIMARY KEY,
    task INTEGER NOT NULL,
    kind TEXT NOT NULL,
    copy INTEGER
);
CREATE INDEX a2a_turns_by_task ON a2a_turns (task);
"""
