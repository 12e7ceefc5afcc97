"""The tables of files, as the second migration makes them."""

FORMAT_2 = """
-- The blobs that each message uses. `origin` is as in `messages`.
CREATE TABLE attachments (
    message INTEGER NOT NULL,
    blob TEXT NOT NULL,
    origin INTEGER NOT NULL,
    PRIMARY KEY (message, blob)
) WITHOUT ROWID;
CREATE INDEX attachments_by_blob ON attachments (blob, origin);

-- Files that a peer was asked for, until their letter has its verdict. Numbers name folders, and
-- so are never reused.
CREATE TABLE incoming (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    origin INTEGER NOT NULL,
    id TEXT NOT NULL,
    held INTEGER NOT NULL,
    sender TEXT NOT NULL,
    recipient TEXT NOT NULL,
    priority INTEGER NOT NULL,
    size INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    whole INTEGER NOT NULL DEFAULT 0,
    remaining INTEGER NOT NULL,
    have BLOB NOT NULL DEFAULT x'',
    UNIQUE (origin, id)
);
CREATE TABLE incoming_letters (transfer INTEGER PRIMARY KEY, message TEXT NOT NULL);
-- Those of its blobs that are verified, or that the same peer had sent before.
CREATE TABLE incoming_blobs (
    transfer INTEGER NOT NULL,
    blob TEXT NOT NULL,
    PRIMARY KEY (transfer, blob)
) WITHOUT ROWID;
CREATE INDEX incoming_blobs_by_blob ON incoming_blobs (blob);
"""
