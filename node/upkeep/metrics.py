"""A node's figures, in Prometheus's text format. None of them counts finished mail row by row."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from sqlite3 import Connection

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from envelope import status
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.router import Router
from node.files import incoming
from node.mail import mailbox
from node.mail.search import index
from node.mail.tasks import browsing
from node.store import events
from node.store.database import reusable_bytes
from node.upkeep.stuck.rules import Stall
from scheduler import pruning
from scheduler.jobs import jobs
from scheduler.sentinels import registry
from scheduler.state import activations, agents, signals, usage

_STATUSES = (status.IDLE, status.BUSY, status.FAILED, status.STOPPED)
_TOKENS = ("input", "output", "cache_read", "cache_write")


class Figures(Collector):
    def __init__(
        self,
        db: Connection,
        name: str,
        version: str,
        router: Router,
        free_disk: Callable[[], int],
        stalls: Callable[[], list[Stall]] = list,
        files_size: int = 0,
        job_outcomes: Mapping[str, int] | None = None,
    ) -> None:
        self._db, self._name, self._version = db, name, version
        self._router, self._free_disk, self._stalls = router, free_disk, stalls
        self._files_size, self._job_outcomes = files_size, job_outcomes or {}

    def as_text(self) -> str:
        return generate_latest(self).decode()

    def collect(self) -> Iterator[Metric]:
        about = GaugeMetricFamily("meshpost_info", "This node.", labels=["node", "version"])
        about.add_metric([self._name, self._version], 1)
        yield about
        yield _gauge("stuck", "What should be moving, and is not.", len(self._stalls()))
        parts = (self._mail, self._files, self._peers, self._scheduler, self._jobs, self._store)
        for part in (*parts, self._cost):
            yield from part()

    def _mail(self) -> Iterator[Metric]:
        db = self._db
        (count, size), waiting_tasks = outbox.backlog(db), outbox.backlog(db, peers.SELF)
        count, size = count - waiting_tasks[0], size - waiting_tasks[1]
        yield _gauge("queued_messages", "Sent, and not yet acked.", count)
        yield _gauge("queued_bytes", "The size of queued mail.", size)
        yield _gauge("held_messages", "Waiting for approval.", mailbox.total(db, mailbox.HELD))
        yield _gauge("unread_messages", "Delivered, not read.", mailbox.total(db, mailbox.UNREAD))

    def _files(self) -> Iterator[Metric]:
        db, queued = self._db, outbox.unacked_with_files(self._db)
        yield _gauge("files_bytes", "The size of the store of files.", self._files_size)
        counts = {"out": len(queued), "in": incoming.count_all(db)}
        yield _gauges("transfers", "Messages with files on their way.", "direction", counts)
        yield _gauge("queued_files_bytes", "The files of queued mail.", sum(queued.values()))
        yield _gauge("awaited_files_bytes", "Yet to arrive.", incoming.still_to_come(db))

    def _peers(self) -> Iterator[Metric]:
        db, known = self._db, peers.everyone(self._db)
        standings = Counter(dict.fromkeys(peers.STANDINGS, 0))
        standings.update(peer.standing for peer in known)
        yield _gauges("peers", "Paired nodes.", "standing", standings)
        routes = {peer.name: self._router.route(peer) for peer in known}
        online = {name: int(bool(route and route.is_online)) for name, route in routes.items()}
        yield _gauges("peer_online", "1 while the peer is online.", "peer", online)
        queued = {peer.name: outbox.backlog(db, peer.number)[0] for peer in known}
        yield _gauges("peer_queued_messages", "Queued for the peer.", "peer", queued)
        for name, account in (("held", mailbox.HELD), ("refused", mailbox.REFUSALS)):
            counts = {peer.name: mailbox.usage(db, (account, peer.number))[0] for peer in known}
            yield _gauges(f"peer_{name}_messages", f"From the peer, and {name}.", "peer", counts)

    def _scheduler(self) -> Iterator[Metric]:
        db, own = self._db, agents.everyone(self._db)
        statuses = Counter(dict.fromkeys(_STATUSES, 0))
        statuses.update(agent.status.status for agent in own)
        yield _gauges("agents", "This node's agents.", "status", statuses)
        names = ["user", *(agent.address for agent in own)]
        unread = {name: mailbox.usage(db, (mailbox.UNREAD, name))[0] for name in names}
        yield _gauges("agent_unread_messages", "Unread by the agent.", "agent", unread)
        yield _gauge("activations_running", "Running now.", len(activations.running(db)))
        yield _gauges("tasks", "Given from here, and may yet move.", "state", browsing.counts(db))
        yield _gauge("sentinels_armed", "Armed now, tasks included.", registry.count_armed(db))

    def _jobs(self) -> Iterator[Metric]:
        yield _gauges("jobs", "Running or queued now.", "state", jobs.count_open(self._db))
        ended = CounterMetricFamily(
            "meshpost_jobs_ended", "Since the node started.", labels=["outcome"]
        )
        for outcome, count in self._job_outcomes.items():
            ended.add_metric([outcome], count)
        yield ended

    def _cost(self) -> Iterator[Metric]:
        tokens = CounterMetricFamily("meshpost_tokens", "Used.", labels=["agent", "kind"])
        usd = CounterMetricFamily("meshpost_usd", "Of known prices.", labels=["agent"])
        unpriced = CounterMetricFamily("meshpost_unpriced_tokens", "Not in usd.", labels=["agent"])
        for agent, used in usage.totals(self._db).items():
            # So that the kinds add up.
            fresh = max(used.input_tokens - used.cache_read - used.cache_write, 0)
            for kind, count in zip(_TOKENS, (fresh, *used[1:4]), strict=True):
                tokens.add_metric([agent, kind], count)
            unpriced.add_metric([agent], used.unpriced)
            if used.known_usd is not None:
                usd.add_metric([agent], used.known_usd)
        yield from (tokens, usd, unpriced)

    def _store(self) -> Iterator[Metric]:
        db = self._db
        # Rows are numbered from 1 and the highest is never pruned, so its number is the total.
        for name, text, total in (
            ("messages", "Messages ever stored, sent or received.", index.newest(db)),
            ("signals", "Signals ever recorded.", signals.last_number(db)),
            ("activations", "Activations ever started.", pruning.last_activation(db)),
            ("events", "Events ever logged.", events.last_number(db)),
        ):
            yield CounterMetricFamily(f"meshpost_{name}", text, total)
        pages, size = (db.execute(f"PRAGMA {n}").fetchone()[0] for n in ("page_count", "page_size"))
        yield _gauge("database_bytes", "The size of node.db.", pages * size)
        yield _gauge(
            "database_free_bytes", "Room in node.db that pruning freed.", reusable_bytes(db)
        )
        yield _gauge("disk_free_bytes", "Room on the home's disk.", self._free_disk())


def _gauge(name: str, text: str, value: int) -> Metric:
    return GaugeMetricFamily(f"meshpost_{name}", text, value)


def _gauges(name: str, text: str, label: str, values: Mapping[str, int]) -> Metric:
    family = GaugeMetricFamily(f"meshpost_{name}", text, labels=[label])
    for each, value in values.items():
        family.add_metric([each], value)
    return family
