"""The tables of `mesh`, as the first migration makes them."""

TABLES = """
-- A removed peer keeps its row, so that its number still recognises repeats if it pairs again.
CREATE TABLE peers (
    number INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,
    name TEXT NOT NULL,
    card BLOB NOT NULL,
    standing TEXT NOT NULL,
    removed INTEGER NOT NULL DEFAULT 0,
    last_seen REAL,
    failed_dials INTEGER NOT NULL DEFAULT 0,
    error TEXT
);
CREATE UNIQUE INDEX peers_by_name ON peers (name) WHERE NOT removed;

CREATE TABLE peer_agents (
    peer INTEGER NOT NULL,
    agent TEXT NOT NULL,
    role TEXT,
    PRIMARY KEY (peer, agent)
) WITHOUT ROWID;

CREATE TABLE tickets (
    secret_hash BLOB PRIMARY KEY,
    accept INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    used_by BLOB
) WITHOUT ROWID;

-- The sender's side of each message. Peer 0 is this node.
CREATE TABLE outbox (
    message INTEGER PRIMARY KEY,
    peer INTEGER NOT NULL,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    priority INTEGER NOT NULL,
    size INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    dials_before INTEGER NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',
    reason TEXT,
    transmissions INTEGER NOT NULL DEFAULT 0,
    withdrawn INTEGER NOT NULL DEFAULT 0,
    answered INTEGER NOT NULL DEFAULT 0,
    changed_at REAL NOT NULL
);
CREATE INDEX outbox_unacked ON outbox (peer, priority, message)
    WHERE state IN ('queued', 'relayed');
CREATE INDEX outbox_undelivered ON outbox (expires_at)
    WHERE state IN ('queued', 'relayed', 'held');

-- Running totals, so that checking a quota does not count rows.
CREATE TABLE backlog (peer INTEGER PRIMARY KEY, count INTEGER NOT NULL, bytes INTEGER NOT NULL);
CREATE TRIGGER backlog_grows AFTER INSERT ON outbox BEGIN
    INSERT INTO backlog VALUES (new.peer, 1, new.size)
    ON CONFLICT DO UPDATE SET count = count + 1, bytes = bytes + new.size;
END;
CREATE TRIGGER backlog_shrinks AFTER UPDATE OF state ON outbox
WHEN old.state IN ('queued', 'relayed') AND new.state NOT IN ('queued', 'relayed') BEGIN
    UPDATE backlog SET count = count - 1, bytes = bytes - old.size WHERE peer = old.peer;
END;

-- Numbers are never reused, because a peer confirms receipts by number.
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    peer INTEGER NOT NULL,
    id TEXT NOT NULL,
    says TEXT NOT NULL,
    reason TEXT
);
CREATE INDEX receipts_by_peer ON receipts (peer, number);
"""
