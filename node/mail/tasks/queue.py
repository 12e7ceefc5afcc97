"""Sending each waiting task once those before it are done, and a worker is free."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from sqlite3 import Connection

import trio

from envelope.address import Address, is_role
from envelope.message import Draft
from envelope.ports import Store, Transaction
from envelope.status import IDLE, OWN_STATUS, PEER_STATUS
from mesh.delivery import outbox
from meshpost.errors import CannotStore, MeshpostError, NotFound
from meshpost.protocol.lifecycle import State
from node.mail import messages
from node.mail.context import MailContext
from node.mail.sending import NoRoom
from node.mail.tasks import attempts, giving, lifecycle, runs, tasks, wording
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.passes import each_change
from node.mail.tasks.repo import outgoing, records
from node.mail.tasks.repo.outgoing import Cargo
from node.mail.tasks.repo.stores import Stores
from node.mail.tasks.tasks import Task

AT_ONCE = 64  # Tasks that one pass sends or cancels; and that keep trying for room in one lane.
RETRY_PAUSE = 2  # Seconds, for a task whose worker has no room for it.
FIRST_LINKS = 5  # Seconds after a start in which a node with no link is not yet out of reach.


class TaskQueue:
    def __init__(self, mail: MailContext, stores: Stores) -> None:
        self._mail, self._stores = mail, stores
        self._sending: dict[int, str] = {}  # The worker of each task that is being sent.
        self._put_off: dict[int, str] = {}  # And why it has had to be tried again.
        self._pausing: Counter[str] = Counter()  # By lane, those in `_sending` that found no room.
        self._last_to: dict[str, trio.Event] = {}  # Set once that worker's latest is submitted.
        self._has_just_started = True

    async def run(self, store: Store) -> None:
        def has_work(db: Connection) -> bool:
            return tasks.any_waiting(db) or bool(self._unsent(db))

        def step(tx: Transaction) -> None:
            for task in tasks.hopeless(tx.db, AT_ONCE):
                giving.cancel_for_earlier(tx, self._mail, task)
            for task in self._unsent(tx.db):
                if not self.is_online(tx.db, self._node_of(tx.db, task)):
                    giving.take_back(tx, self._mail, task)
            room = AT_ONCE - len(self._sending) + self._pausing.total()
            for task, worker in list(islice(self._choose(tx.db), room)):
                tx.after_commit(partial(start, task, worker))

        def start(task: Task, worker: str) -> None:
            self._sending[task.message] = worker
            before, self._last_to[worker] = self._last_to.get(worker), trio.Event()
            nursery.start_soon(self._send, store, task, worker, before, self._last_to[worker])

        async def await_first_links() -> None:
            await trio.sleep(FIRST_LINKS)
            self._has_just_started = False
            store.touch(tasks.CHANGED)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(await_first_links)
            others = [OWN_STATUS, PEER_STATUS, runs.CHANGED]
            await each_change(store, tasks.CHANGED, others, has_work, step)

    def waiting_for(self, db: Connection, task: Task) -> str:
        """For a task that is waiting."""
        if first := [each for each in tasks.earlier(db, task) if each.state != lifecycle.DONE]:
            more = f", and {len(first) - 1} more" if first[1:] else ""
            return f"the task {first[0].id}, which is {first[0].state}{more}"
        for each in reversed(self._in_the_way(db, task.message)):
            return f"{each.worker} to " + ("stop its last attempt" if each.dropped else "be free")
        if why := self._put_off.get(task.message):
            return why
        if not self._waits_here(task) or task.message in self._sending:
            return "its turn to be sent"
        try:
            found = self._workers(db, task)
        except NotFound:
            return f"a worker, since no agent is {task.address} now"
        states = ", ".join(f"{worker} is {state}" for worker, state in islice(found.items(), 4))
        return f"{task.address} to be free" + (f" ({states})" if states else "")

    def is_about_to_send(self, db: Connection, task: Task) -> bool:
        """Whether it is waiting only for the next pass, or for its last attempt to stop."""
        last = attempts.get(db, task.attempt)
        if task.state != lifecycle.WAITING or task.message in self._put_off:
            return False
        if last and not last.over:
            return last.dropped
        if any(each.state != lifecycle.DONE for each in tasks.earlier(db, task)):
            return False
        is_chosen = task.message in self._sending or not self._waits_here(task)
        return is_chosen or any(each.message == task.message for each, _ in self._choose(db))

    def _choose(self, db: Connection) -> Iterator[tuple[Task, str]]:
        free: dict[str, list[str]] = {}
        taken = set(self._sending.values())
        full = {lane for lane, count in self._pausing.items() if count >= AT_ONCE}
        for task in tasks.ready(db, full):
            if task.message in self._sending or self._in_the_way(db, task.message):
                continue
            if not self._waits_here(task):
                yield task, task.address
                continue
            if task.lane not in free:
                free[task.lane] = self._free_workers(db, task)
            if not (able := [worker for worker in free[task.lane] if worker not in taken]):
                full.add(task.lane)
            elif records.repo(db, task.message):
                able = [each for each in able if outgoing.can_take(db, self._mail, each)]
            # Another is better than the one that it was taken from.
            last = attempts.get(db, task.attempt) if able else None
            if worker := min(
                able, key=lambda each: bool(last and each == last.worker), default=None
            ):
                taken.add(worker)
                yield task, worker

    def _in_the_way(self, db: Connection, task: int) -> list[Attempt]:
        """Attempts that may be running. A dropped one does not count while it is out of reach."""
        found = attempts.not_over(db, task)
        if self._has_just_started:
            return found
        return [each for each in found if not each.dropped or self.is_online(db, each.node)]

    def _waits_here(self, task: Task) -> bool:
        """Otherwise a queued task waits on the node that its address names."""
        return bool(task.queue and "@" not in task.address)

    def _free_workers(self, db: Connection, task: Task) -> list[str]:
        try:
            return [worker for worker, state in self._workers(db, task).items() if state == IDLE]
        except NotFound:
            return []

    def _workers(self, db: Connection, task: Task) -> dict[str, str]:
        here, found = self._mail.name, {}
        if not is_role(task.address):
            return {}
        busy = attempts.busy_workers(db)
        busy |= {f"{agent}@{here}" for agent in runs.open_counts(db)}
        for node, status in self._mail.roles.holders(db, here, Address.parse(task.address)):
            worker, state = f"{status.agent}@{node}", "paused" if status.paused else status.status
            has_task = state == IDLE and (status.tasks or worker in busy)
            if (status.agent, node) != (task.giver, here):
                found[worker] = "on a task" if has_task else state
        return found

    async def _send(
        self, store: Store, task: Task, address: str, before: trio.Event | None, own: trio.Event
    ) -> None:
        """trio starts tasks in any order, so each waits until the one before is with the store."""

        def send(worker: str, code: Cargo | None, tx: Transaction) -> None:
            # A link may have come back since it was chosen.
            if tasks.get(tx.db, task.message) == task and not self._in_the_way(tx.db, task.message):
                giving.send(tx, self._mail, task, self._agent_for(tx.db, task, worker), code)

        def fail(why: str, tx: Transaction) -> None:
            if tasks.get(tx.db, task.message) == task:
                giving.give_up(tx, self._mail, task, lifecycle.KILLED, f"It cannot be sent. {why}")

        try:
            if before is not None:
                await before.wait()
            if repo := records.repo(store.db, task.message):
                worker = self._agent_for(store.db, task, address)  # The bundle is for its node.
                node = worker.rpartition("@")[2]
                async with outgoing.cargo(self._stores, task, repo, node) as code:
                    await store.run(partial(send, worker, code))
            else:
                own.set()
                await store.run(partial(send, address, None))
            self._put_off.pop(task.message, None)
        except (CannotStore, NoRoom) as error:
            self._put_off[task.message] = f"room for it. {error}"
            store.touch(tasks.CHANGED)
            own.set()
            self._pausing += Counter([task.lane])
            await trio.sleep(RETRY_PAUSE)
            self._pausing -= Counter([task.lane])
        except MeshpostError as error:
            await store.insist(partial(fail, str(error)))
        finally:
            own.set()
            if self._last_to.get(address) is own:
                del self._last_to[address]
            del self._sending[task.message]
            store.touch(tasks.CHANGED)

    def _agent_for(self, db: Connection, task: Task, worker: str) -> str:
        if not is_role(worker):
            return worker
        draft = Draft(task.giver, worker, "")
        [(agent, node)] = self._mail.roles.choose(db, self._mail.name, draft, 1)
        return f"{agent}@{node}"

    def _unsent(self, db: Connection) -> list[Task]:
        """Queued tasks whose worker was chosen here, and whose attempt has yet to leave."""
        going = {each.message: each for each in attempts.placed_from_here(db)}
        entries = outbox.entries(db, list(going)).values()
        stuck = [e for e in entries if e.state == State.QUEUED and not e.transmissions]
        found = (tasks.get(db, going[each.message].task) for each in stuck)
        return [each for each in found if each and self._is_fresh(db, each)]

    def _is_fresh(self, db: Connection, task: Task) -> bool:
        """One that is resumed must go to the same worker."""
        return "resume" not in wording.facts_of(messages.get(db, task.attempt or 0))

    def _node_of(self, db: Connection, task: Task) -> str:
        attempt = attempts.get(db, task.attempt)
        return attempt.node if attempt else self._mail.name

    def is_online(self, db: Connection, node: str) -> bool:
        return node == self._mail.name or self._mail.mailer.lists_agents(db, node)
