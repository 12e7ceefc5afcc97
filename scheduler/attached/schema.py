"""The tables of attached agents that came after the first format."""

FORMAT_2 = """
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    pid INTEGER NOT NULL DEFAULT 0,
    started REAL NOT NULL DEFAULT 0,
    client TEXT,
    nested INTEGER NOT NULL DEFAULT 0,
    terminal_pid INTEGER NOT NULL DEFAULT 0,
    terminal_started REAL NOT NULL DEFAULT 0,
    transcript TEXT,
    wake_method TEXT,
    heard_at REAL NOT NULL DEFAULT 0,
    at_rest INTEGER NOT NULL DEFAULT 0,
    busy_until REAL,
    stops INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    retry_at REAL,
    mark TEXT,
    UNIQUE (agent, name, pid)
);
CREATE TRIGGER sessions_go_with_agent AFTER DELETE ON agents
    BEGIN DELETE FROM sessions WHERE agent = old.address; END;

ALTER TABLE agents ADD COLUMN for_session INTEGER NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN ended_at REAL;
CREATE INDEX agents_for_sessions ON agents (ended_at) WHERE for_session;
CREATE TABLE session_names (
    agent TEXT PRIMARY KEY,
    client TEXT NOT NULL,
    session TEXT NOT NULL,
    folder TEXT NOT NULL,
    pid INTEGER NOT NULL,
    started REAL NOT NULL,
    is_told INTEGER NOT NULL,
    used_at REAL NOT NULL,
    UNIQUE (client, session)
);

-- A client that is idle during the upgrade can still be woken.
INSERT INTO sessions (agent, name, wake_method, at_rest)
    SELECT agent, coalesce(session, ''), pull, at_rest FROM doorbells WHERE pull IS NOT NULL;
UPDATE doorbells SET session = NULL, pull = NULL;
"""
