"""The tables of `mesh`, as the migrations make them."""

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
    error TEXT,
    introducer INTEGER,
    introduces TEXT NOT NULL DEFAULT 'hold'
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
    introduce INTEGER NOT NULL,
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

-- Numbers are never reused, because a peer confirms receipts by number.
CREATE TABLE receipts (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    peer INTEGER NOT NULL,
    id TEXT,
    says TEXT,
    reason TEXT,
    statement BLOB
);
CREATE INDEX receipts_by_peer ON receipts (peer, number);

CREATE TABLE vouchers_given (
    subject INTEGER NOT NULL,
    told INTEGER NOT NULL,
    issued REAL NOT NULL,
    PRIMARY KEY (subject, told)
) WITHOUT ROWID;
CREATE TABLE vouchers_heard (
    teller INTEGER NOT NULL,
    key BLOB NOT NULL,
    issued REAL NOT NULL,
    PRIMARY KEY (teller, key)
) WITHOUT ROWID;
-- Keys that were introduced under a name that is taken, and that the operator has been told of.
CREATE TABLE clashes (key BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE own_card (one INTEGER PRIMARY KEY, issued REAL NOT NULL);

-- A relay's store. Numbers are never reused, because a peer confirms parcels by number.
CREATE TABLE parcels (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    origin INTEGER NOT NULL,
    destination INTEGER NOT NULL,
    slot TEXT NOT NULL,
    size INTEGER NOT NULL,
    stored_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    sealed BLOB NOT NULL,
    UNIQUE (origin, destination, slot)
);
CREATE INDEX parcels_by_pair ON parcels (origin, destination, slot, size);
CREATE INDEX parcels_by_destination ON parcels (destination);
CREATE INDEX parcels_by_expiry ON parcels (expires_at);
"""

FORMAT_2 = """
-- For each peer, the last mark that it was given in each of this node's starts.
CREATE TABLE marks (
    peer INTEGER NOT NULL,
    start REAL NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (peer, start)
) WITHOUT ROWID;
-- The last mark that it gave us, and how often it has lost mail that it had acked.
ALTER TABLE peers ADD COLUMN heard_start REAL;
ALTER TABLE peers ADD COLUMN heard_number INTEGER NOT NULL DEFAULT 0;
ALTER TABLE peers ADD COLUMN losses INTEGER NOT NULL DEFAULT 0;
-- The operator knows that this node has lost mail from it.
ALTER TABLE peers ADD COLUMN loss_known INTEGER NOT NULL DEFAULT 0;
-- Its operator may operate this node; and it has said that ours may operate it.
ALTER TABLE peers ADD COLUMN admin INTEGER NOT NULL DEFAULT 0;
ALTER TABLE peers ADD COLUMN administered INTEGER NOT NULL DEFAULT 0;
-- It was acked once, and queued again because its destination lost mail.
ALTER TABLE outbox ADD COLUMN again INTEGER NOT NULL DEFAULT 0;

-- Set by this machine's operator alone, since it names a program.
CREATE TABLE ssh_routes (peer INTEGER PRIMARY KEY, route TEXT NOT NULL);

-- So that a relay finds mail among many chunks without reading them.
DROP INDEX parcels_by_destination;
CREATE INDEX parcels_by_destination ON parcels (destination, number, slot);

-- For an IN with three values, SQLite builds a table in each statement that changes a row.
DROP INDEX outbox_undelivered;
CREATE INDEX outbox_undelivered ON outbox (expires_at)
    WHERE state = 'queued' OR state = 'relayed' OR state = 'held';

-- The bytes of its files, if it has any.
ALTER TABLE outbox ADD COLUMN files INTEGER;
CREATE INDEX outbox_with_files ON outbox (peer, priority, message, files)
    WHERE files IS NOT NULL AND state IN ('queued', 'relayed');
-- How far those files have got, from the first offer until the message is acked or ends.
CREATE TABLE transfers (
    message INTEGER PRIMARY KEY,
    peer INTEGER NOT NULL,
    id TEXT NOT NULL UNIQUE,
    size INTEGER NOT NULL,
    round INTEGER NOT NULL DEFAULT 0,
    answered INTEGER NOT NULL DEFAULT 0,
    acked BLOB NOT NULL DEFAULT x'',
    carrier TEXT,
    carried_round INTEGER NOT NULL DEFAULT 0,
    carried BLOB NOT NULL DEFAULT x''
);
"""
