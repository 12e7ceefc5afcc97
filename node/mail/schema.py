"""The tables of the mail core, as the first migration makes them."""

TABLES = """
-- Mail in both directions; local mail is stored once. `origin` is a peer's number, or 0.
-- Numbers give the order, so the row with the highest is never pruned.
CREATE TABLE messages (
    number INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    sender TEXT NOT NULL,
    sender_node TEXT NOT NULL,
    recipient TEXT NOT NULL,
    recipient_node TEXT NOT NULL,
    priority INTEGER NOT NULL,
    created_at REAL NOT NULL,
    expires_at REAL NOT NULL,
    thread TEXT NOT NULL,
    reply_to TEXT,
    chain_root TEXT,
    chain_depth INTEGER NOT NULL,
    automatic INTEGER NOT NULL,
    data TEXT,
    body TEXT NOT NULL,
    author TEXT
);
-- G3, as a constraint.
CREATE UNIQUE INDEX messages_by_id ON messages (id, origin);
CREATE INDEX messages_by_reply ON messages (reply_to) WHERE reply_to IS NOT NULL;
CREATE INDEX messages_by_thread ON messages (thread) WHERE reply_to IS NOT NULL;

-- The receiver's side of each message.
CREATE TABLE mailbox (
    message INTEGER PRIMARY KEY,
    origin INTEGER NOT NULL,
    id TEXT NOT NULL,
    recipient TEXT NOT NULL,
    size INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    state TEXT NOT NULL,
    reason TEXT,
    changed_at REAL NOT NULL
);
CREATE INDEX mailbox_held ON mailbox (message) WHERE state = 'held';
CREATE INDEX mailbox_held_by_expiry ON mailbox (expires_at) WHERE state = 'held';

-- Running totals, so that checking a quota does not count rows.
CREATE TABLE usage (
    account TEXT NOT NULL,
    owner NOT NULL,
    count INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    PRIMARY KEY (account, owner)
) WITHOUT ROWID;

CREATE TABLE send_keys (
    sender TEXT NOT NULL,
    key TEXT NOT NULL,
    message INTEGER NOT NULL,
    PRIMARY KEY (sender, key)
) WITHOUT ROWID;
CREATE INDEX send_keys_by_message ON send_keys (message);

-- Mail that its sender withdrew before it got here. A slower route may still bring it.
CREATE TABLE withdrawn (
    origin INTEGER NOT NULL,
    id TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (origin, id)
) WITHOUT ROWID;

-- An agent's mail that the operator is withdrawing. If that succeeds, the agent gets a bounce.
CREATE TABLE overruled (message INTEGER PRIMARY KEY);

"""

FORMAT_2 = """
-- The manifest of a message's files, and their bytes.
ALTER TABLE messages ADD COLUMN files TEXT;
ALTER TABLE mailbox ADD COLUMN files INTEGER;
-- It was turned away at its offer, and its letter has yet to come in its turn.
ALTER TABLE mailbox ADD COLUMN early INTEGER;
CREATE INDEX mailbox_with_files ON mailbox (state, recipient, origin, files)
    WHERE files IS NOT NULL AND state IN ('held', 'delivered');
"""
