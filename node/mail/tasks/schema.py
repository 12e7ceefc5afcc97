"""The tables of tasks, as the migrations make them."""

TABLES = """\
-- The giver's side of each task.
CREATE TABLE tasks (
    message INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    giver TEXT NOT NULL,
    worker TEXT NOT NULL,
    deadline REAL NOT NULL,
    state TEXT NOT NULL,
    heard INTEGER NOT NULL,
    ended_at REAL
);
CREATE INDEX tasks_open ON tasks (deadline) WHERE state = 'open';

"""

FORMAT_2 = """
ALTER TABLE tasks RENAME TO tasks_1;
CREATE TABLE tasks (
    message INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    giver TEXT NOT NULL,
    address TEXT NOT NULL,
    deadline REAL NOT NULL,
    state TEXT NOT NULL,
    priority INTEGER NOT NULL DEFAULT 3,
    queue INTEGER NOT NULL DEFAULT 0,
    quiet INTEGER NOT NULL DEFAULT 0,
    heartbeat REAL,
    attempt INTEGER,
    notice INTEGER,
    reason TEXT,
    ended_at REAL
);
CREATE INDEX tasks_unfinished ON tasks (deadline) WHERE state IN ('waiting', 'open', 'stalled');
CREATE INDEX tasks_waiting ON tasks (priority, message) WHERE state = 'waiting';
CREATE INDEX tasks_in_trouble ON tasks (message) WHERE state IN ('stalled', 'blocked');
CREATE INDEX tasks_by_notice ON tasks (notice) WHERE notice IS NOT NULL;

-- Each message that has taken a task to a worker.
CREATE TABLE task_attempts (
    message INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    task INTEGER NOT NULL,
    worker TEXT NOT NULL,
    started_at REAL,
    dropped INTEGER NOT NULL DEFAULT 0,
    over INTEGER NOT NULL DEFAULT 0,
    heard INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX task_attempts_by_task ON task_attempts (task);

INSERT INTO tasks (message, id, giver, address, deadline, state, attempt, ended_at)
    SELECT message, id, giver, worker, deadline, state, message, ended_at FROM tasks_1;
INSERT INTO task_attempts (message, id, task, worker, over, heard)
    SELECT message, id, message, worker, heard, heard FROM tasks_1;
DROP TABLE tasks_1;

-- `task` waits until `earlier` is done.
CREATE TABLE task_order (
    task INTEGER NOT NULL,
    earlier INTEGER NOT NULL,
    PRIMARY KEY (task, earlier)
) WITHOUT ROWID;
CREATE INDEX task_order_by_earlier ON task_order (earlier);

-- The worker's side of each attempt.
CREATE TABLE task_runs (
    message INTEGER PRIMARY KEY,
    task TEXT NOT NULL,
    giver TEXT NOT NULL,
    worker TEXT NOT NULL,
    priority INTEGER NOT NULL,
    expires_at REAL NOT NULL,
    role TEXT,
    state TEXT NOT NULL,
    sentinel TEXT,
    activation TEXT
);
CREATE INDEX task_runs_unfinished ON task_runs (priority, message) WHERE state != 'ended';
CREATE INDEX task_runs_by_task ON task_runs (task);

-- What agents with a task have asked, and may be waiting to hear.
CREATE TABLE task_questions (message INTEGER PRIMARY KEY, agent TEXT NOT NULL);
CREATE INDEX task_questions_by_agent ON task_questions (agent);
"""
