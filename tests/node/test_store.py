"""The writer, on a real database file."""

import sqlite3
from contextlib import closing

import pytest
import trio

from envelope.ports import NEVER
from meshpost.errors import CannotStore
from node.daemon.clock import WallClock
from node.schema import open_database
from node.store import events
from node.store.database import insert_rows
from node.store.writer import MAX_JOBS, RETRY_PAUSE, Writer
from tests.node.bad_disk import fail_commits
from tests.simulation.world import elapse, settle


@pytest.fixture
def db(tmp_path):
    with closing(open_database(tmp_path / "node.db")) as db:
        db.execute("CREATE TABLE notes (note)")
        yield db


@pytest.fixture
def other(db, tmp_path):
    """A second connection, which sees only what is committed."""
    with closing(sqlite3.connect(tmp_path / "node.db", isolation_level=None)) as other:
        yield other


@pytest.fixture
async def store(db, nursery, autojump_clock):
    store = Writer(db, WallClock(trio.current_time))
    nursery.start_soon(store.serve)
    return store


@pytest.fixture
def commits(db):
    seen = []
    db.set_trace_callback(lambda sql: sql == "COMMIT" and seen.append(sql))
    return seen


def write(note):
    def work(tx):
        tx.db.execute("INSERT INTO notes VALUES (?)", (note,))
        tx.touch("notes")
        return note

    return work


def notes(db):
    return [note for (note,) in db.execute("SELECT note FROM notes ORDER BY note")]


async def together(*calls):
    """Start them all before the writer's next turn. Returns their results or errors."""
    results = [None] * len(calls)

    async def one(index, call, *args):
        try:
            results[index] = await call(*args)
        except Exception as error:
            results[index] = error

    await settle()
    async with trio.open_nursery() as tasks:
        for index, call in enumerate(calls):
            tasks.start_soon(one, index, *call)
    return results


@pytest.mark.parametrize(("jobs", "expected"), [(100, 1), (MAX_JOBS + 1, 2)])
async def test_all_that_waits_shares_a_commit_up_to_a_limit(
    store, other, commits, jobs, expected, autojump_clock
):
    results = await together(*((store.run, write(n)) for n in range(jobs)))
    assert results == notes(other) == list(range(jobs))
    assert len(commits) == expected


async def test_a_bad_job_fails_alone_and_leaves_no_trace(store, other, commits, autojump_clock):
    acted = []

    def bad(tx):
        write(2)(tx)
        tx.log("never")
        tx.after_commit(lambda: acted.append(True))
        tx.db.execute("INSERT INTO settings VALUES ('name', NULL)")

    _, error, _ = await together((store.run, write(1)), (store.run, bad), (store.run, write(3)))
    assert isinstance(error, sqlite3.IntegrityError)
    assert (notes(other), events.last_number(other), acted, len(commits)) == ([1, 3], 0, [], 1)


async def test_steps_after_a_commit_see_it_on_disk_and_fail_alone(
    store, other, caplog, autojump_clock
):
    seen = []

    def work(tx):
        write(1)(tx)
        tx.log("noted", subject="one", why="a test", nothing=None)
        tx.after_commit(lambda: 1 / 0)
        tx.after_commit(lambda: seen.extend(notes(other)))

    await store.run(work)
    assert seen == [1]
    assert "ZeroDivisionError" in caplog.text
    assert [each[2:] for each in events.after(other, 0, 9)] == [
        ("noted", None, "one", {"why": "a test"})
    ]


async def test_cancelled_work_is_not_done(store, other, autojump_clock):
    with trio.CancelScope() as scope:
        scope.cancel()
        await store.run(write(1))
    await store.run(write(2))
    assert notes(other) == [2]


async def test_done_work_is_reported_even_if_its_own_commit_cancels_the_caller(
    store, autojump_clock
):
    def work(tx):
        tx.after_commit(scope.cancel)
        return write(1)(tx)

    result = None
    with trio.CancelScope() as scope:
        result = await store.run(work)
    assert result == 1


async def test_until_runs_on_its_topics_alone_and_in_the_commit_that_woke_it(
    store, nursery, commits, autojump_clock
):
    looks = []

    def look(tx):
        looks.append(notes(tx.db))
        return looks[-1] or None

    nursery.start_soon(store.until, ["notes", "notes", "more"], look)
    await elapse(1000)
    await store.run(lambda tx: tx.touch("something else"))
    commits.clear()
    await store.run(write(1))
    assert (looks, len(commits)) == ([[], [1]], 1)
    await store.run(write(2))
    assert len(looks) == 2


async def test_first_goes_ahead_of_older_waiters_and_a_cancelled_one_is_forgotten(
    store, nursery, autojump_clock
):
    order = []

    def waiter(name):
        return lambda tx: (order.append(name) or True) if notes(tx.db) else None

    with trio.move_on_after(1):
        await store.until(["notes"], waiter("cancelled"))
    for name in ("older", "first"):
        nursery.start_soon(store.until, ["notes"], waiter(name), name == "first")
        await settle()
    await store.run(write(1))
    assert order == ["first", "older"]


async def test_tend_runs_at_once_when_touched_when_due_and_again_after_a_fault(
    store, nursery, autojump_clock
):
    times, plan = [], iter([50, 20, None, NEVER])

    def work(tx):
        times.append(tx.now)
        return float(next(plan))

    nursery.start_soon(store.tend, ["topic"], work)
    await elapse(10)
    store.touch("topic")
    await elapse(1000)
    assert times == [0, 10, 20, 20 + RETRY_PAUSE]


@pytest.mark.parametrize("trouble", ["full", "locked"])
async def test_a_full_or_locked_database_fails_writes_until_it_recovers(
    store, db, other, nursery, caplog, trouble, autojump_clock
):
    large = "x" * 100_000
    if trouble == "full":
        db.execute("PRAGMA max_page_count=1")
    else:
        db.execute("PRAGMA busy_timeout=0")
        other.execute("BEGIN IMMEDIATE")
    for error in await together((store.run, write(large)), (store.run, write(large))):
        assert isinstance(error, CannotStore)
        assert {"full": "Free some disk", "locked": "Close the program"}[trouble] in str(error)
    nursery.start_soon(store.insist, write(large))
    await elapse(60.5)
    assert await store.run(lambda tx: notes(tx.db)) == []
    assert len(caplog.records) == 1

    other.rollback()
    db.execute("PRAGMA max_page_count=1000000")
    await elapse(RETRY_PAUSE)
    assert notes(other) == [large]


async def test_a_waiter_is_never_given_what_a_failed_commit_showed_it(
    store, nursery, autojump_clock
):
    got = []

    async def wait():
        got.extend(await store.until(["notes"], lambda tx: notes(tx.db) or None))

    nursery.start_soon(wait)
    await settle()
    with fail_commits(store, "SQLITE_IOERR_WRITE"), pytest.raises(CannotStore):
        await store.run(write("lost"))
    await store.run(write("kept"))
    await elapse(RETRY_PAUSE + 1)
    assert got == ["kept"]


async def test_a_failed_sync_stops_the_node_and_nothing_is_acked(world, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta", start=False)
    stopped = []

    async def live(task_status):
        try:
            await beta._live(task_status)
        except* sqlite3.OperationalError as errors:
            stopped.append(errors)

    await world.nursery.start(live)
    await world.pair(alpha, beta)
    with fail_commits(beta.node.store, "SQLITE_IOERR_FSYNC"):
        sent = await alpha.send("user@beta", wait=0)
    assert stopped
    assert await alpha.state(sent) == "queued"


@pytest.mark.parametrize("count", [1, 31, 32, 300])
def test_many_rows_are_inserted_whole_and_in_order_whatever_they_share(db, count):
    db.execute("CREATE TABLE wide (a, b, c, d, e)")
    rows = [("same", -n, None, "odd" if n == count - 1 else None, 1.5) for n in range(count)]
    insert_rows(db, "wide", rows)
    insert_rows(db, "wide", [rows[0]] * count)
    assert db.execute("SELECT * FROM wide ORDER BY rowid").fetchall() == rows + [rows[0]] * count


async def test_no_statement_of_a_delivery_is_planned_twice(world, autojump_clock):
    """SQLite does that in silence when a parameter decides whether an index can be used."""
    alpha = await world.add("alpha")
    beta = await world.add("beta", {"agents": {"sink": {}, "coder": {"command": ["true"]}}})
    await world.pair(alpha, beta)
    planned = []
    for node in (alpha, beta):
        node.db.set_authorizer(lambda *what: planned.append(what) or sqlite3.SQLITE_OK)
    for _ in range(3):
        planned.clear()
        await alpha.send("sink@beta")
        await alpha.send("coder@beta")
        await beta.running("coder")[0].complete()
        assert len(await beta.recv("sink")) == 1
    assert planned == []
