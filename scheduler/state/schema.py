"""The tables of projects, agents, signals and activations, as the first migration makes them."""

TABLES = """
CREATE TABLE projects (
    name TEXT PRIMARY KEY,
    state TEXT NOT NULL,
    since REAL NOT NULL,
    digest TEXT NOT NULL,
    nudged_at REAL,
    report TEXT,
    spec TEXT NOT NULL
);

CREATE TABLE agents (
    address TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    role TEXT,
    runner TEXT NOT NULL,
    declared INTEGER NOT NULL,
    state TEXT NOT NULL,
    since REAL NOT NULL,
    revision INTEGER NOT NULL,
    due INTEGER NOT NULL,
    alarm_at REAL,
    activation TEXT,
    error TEXT,
    no_effect_nudges INTEGER NOT NULL DEFAULT 0,
    failed_nudges INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX agents_by_project ON agents (project, state);
CREATE INDEX agents_by_revision ON agents (revision);
CREATE INDEX agents_due ON agents (due) WHERE due;
CREATE INDEX agents_by_alarm ON agents (alarm_at) WHERE alarm_at IS NOT NULL;

-- One row: the number of the last change among the agents, and of the last removal.
CREATE TABLE roster (revision INTEGER NOT NULL, removal INTEGER NOT NULL);
INSERT INTO roster VALUES (0, 0);

CREATE TABLE signals (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    target TEXT,
    priority INTEGER NOT NULL,
    stage TEXT NOT NULL,
    created_at REAL NOT NULL,
    size INTEGER NOT NULL,
    message INTEGER,
    channel TEXT,
    source TEXT,
    source_activation TEXT,
    useful INTEGER NOT NULL,
    holder TEXT,
    call INTEGER,
    out_at REAL,
    handouts INTEGER NOT NULL DEFAULT 0,
    failures INTEGER NOT NULL DEFAULT 0,
    chain_root TEXT,
    chain_depth INTEGER,
    payload TEXT
);
CREATE INDEX signals_waiting ON signals (target, stage, priority)
    WHERE stage IN ('pending', 'riding');
CREATE INDEX signals_out ON signals (holder) WHERE stage = 'out';
CREATE INDEX signals_by_message ON signals (message) WHERE message IS NOT NULL;

CREATE TABLE activations (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL,
    runner TEXT NOT NULL,
    state TEXT NOT NULL,
    started_at REAL NOT NULL,
    last_signal INTEGER NOT NULL,
    chain_root TEXT,
    chain_depth INTEGER,
    token_hash BLOB,
    handle TEXT,
    ending TEXT,
    useful INTEGER NOT NULL DEFAULT 0,
    ended_at REAL,
    error TEXT,
    signals TEXT NOT NULL DEFAULT '[]',
    input_tokens INTEGER NOT NULL DEFAULT 0,
    output_tokens INTEGER NOT NULL DEFAULT 0
);
-- G7, as a constraint.
CREATE UNIQUE INDEX one_activation_an_agent ON activations (agent) WHERE state = 'running';
CREATE INDEX activations_by_agent ON activations (agent);
CREATE INDEX activations_by_token ON activations (token_hash) WHERE token_hash IS NOT NULL;

CREATE TABLE history (
    number INTEGER PRIMARY KEY,
    agent TEXT NOT NULL,
    activation TEXT NOT NULL,
    at REAL NOT NULL,
    role TEXT NOT NULL,
    content TEXT NOT NULL
);
CREATE INDEX history_by_agent ON history (agent);
CREATE INDEX history_by_activation ON history (activation);

CREATE TABLE memories (agent TEXT PRIMARY KEY, content BLOB NOT NULL);

CREATE TABLE doorbells (
    agent TEXT PRIMARY KEY,
    session TEXT,
    pull TEXT,
    at_rest INTEGER NOT NULL,
    told INTEGER NOT NULL,
    rung INTEGER NOT NULL,
    rung_at REAL,
    stops INTEGER NOT NULL,
    error TEXT
) WITHOUT ROWID;
CREATE TRIGGER doorbell_goes_with_agent AFTER DELETE ON agents
    BEGIN DELETE FROM doorbells WHERE agent = old.address; END;

-- Each monitor rule's last message. Unlike its event, this is never pruned.
CREATE TABLE monitor_sends (
    rule TEXT PRIMARY KEY,
    spell REAL NOT NULL,
    count INTEGER NOT NULL,
    at REAL NOT NULL
) WITHOUT ROWID;
"""

FORMAT_2 = """
ALTER TABLE activations ADD COLUMN replies INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activations ADD COLUMN announced INTEGER;
ALTER TABLE activations ADD COLUMN leftovers TEXT;
ALTER TABLE signals ADD COLUMN alone INTEGER NOT NULL DEFAULT 0;
ALTER TABLE agents ADD COLUMN wants_disk INTEGER NOT NULL DEFAULT 0;
ALTER TABLE history ADD COLUMN quotes TEXT;

-- A due agent's place in the queue for slots. `rank` is null until the tick has looked at it.
ALTER TABLE agents ADD COLUMN rank INTEGER;
ALTER TABLE agents ADD COLUMN first_signal INTEGER;
DROP INDEX agents_due;
CREATE INDEX agents_due ON agents (rank, first_signal) WHERE due;

-- The number of the last change among the projects, and of each one's own.
ALTER TABLE roster ADD COLUMN projects INTEGER NOT NULL DEFAULT 0;
ALTER TABLE projects ADD COLUMN revision INTEGER NOT NULL DEFAULT 0;
CREATE INDEX projects_by_revision ON projects (revision);

ALTER TABLE activations ADD COLUMN cache_read INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activations ADD COLUMN cache_write INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activations ADD COLUMN usd REAL NOT NULL DEFAULT 0;
ALTER TABLE activations ADD COLUMN unpriced INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activations ADD COLUMN last_step TEXT;
UPDATE activations SET unpriced = input_tokens + output_tokens;

-- What each activation used in each minute. `at` is its last step in that minute.
CREATE TABLE spending (
    activation TEXT NOT NULL,
    minute INTEGER NOT NULL,
    at REAL NOT NULL,
    agent TEXT NOT NULL,
    project TEXT NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    usd REAL NOT NULL,
    unpriced INTEGER NOT NULL,
    UNIQUE (activation, minute)
);
CREATE INDEX spending_by_time ON spending (at);
CREATE INDEX spending_by_agent ON spending (agent, at);
INSERT INTO spending
    SELECT id, 0, coalesce(ended_at, started_at), agent,
           iif(instr(agent, '/'), substr(agent, 1, instr(agent, '/') - 1), 'default'),
           input_tokens, output_tokens, 0, 0, 0, unpriced
    FROM activations WHERE unpriced;

-- For the metrics, whose counters must not fall when `spending` is pruned.
CREATE TABLE spending_totals (
    agent TEXT PRIMARY KEY,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    usd REAL NOT NULL,
    unpriced INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TRIGGER spending_totals_go_with_agent AFTER DELETE ON agents
    BEGIN DELETE FROM spending_totals WHERE agent = old.address; END;

-- The tasks that each activation worked on.
CREATE TABLE spending_tasks (
    activation TEXT NOT NULL,
    task TEXT NOT NULL,
    title TEXT NOT NULL,
    at REAL NOT NULL,
    PRIMARY KEY (activation, task)
) WITHOUT ROWID;
CREATE INDEX spending_tasks_by_time ON spending_tasks (at);

CREATE TABLE budgets (
    scope TEXT NOT NULL,
    name TEXT NOT NULL,
    project TEXT NOT NULL,
    terms TEXT NOT NULL,
    checked_at REAL NOT NULL,
    spent_until REAL,
    told_at REAL,
    told_of_prices INTEGER NOT NULL,
    PRIMARY KEY (scope, name)
) WITHOUT ROWID;
CREATE INDEX budgets_spent ON budgets (spent_until) WHERE spent_until IS NOT NULL;
"""
