"""The tables of channels, as the first migration makes them."""

TABLES = """\
-- Who has joined this node's channels. A row is named by the join that made it.
CREATE TABLE channel_members (
    request INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL,
    channel TEXT NOT NULL,
    peer INTEGER NOT NULL,
    agent TEXT NOT NULL,
    node TEXT NOT NULL,
    admitted INTEGER NOT NULL,
    since REAL NOT NULL,
    UNIQUE (channel, peer, agent)
);

-- Which post each copy is of, and for which row of channel_members.
CREATE TABLE channel_copies (
    message INTEGER PRIMARY KEY,
    post INTEGER NOT NULL,
    member INTEGER NOT NULL
);
CREATE INDEX channel_copies_by_member ON channel_copies (member);

-- The channels of other nodes that this node's agents have joined, or asked to.
CREATE TABLE channel_joins (
    request INTEGER PRIMARY KEY,
    request_id TEXT NOT NULL,
    channel TEXT NOT NULL,
    peer INTEGER NOT NULL,
    agent TEXT NOT NULL,
    node TEXT NOT NULL,
    since REAL NOT NULL,
    UNIQUE (channel, peer, agent)
);

"""
