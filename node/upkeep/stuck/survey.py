"""All that should be moving now, each with a mark that changes when it does.

No query here grows with the mail that is stored or queued.
"""

from collections.abc import Iterator
from typing import NamedTuple

import scheduler.stuck
from envelope.address import DEFAULT_PROJECT
from mesh.delivery import outbox
from mesh.delivery import stuck as owed
from mesh.delivery.window import WINDOW_BYTES
from mesh.peers import copies, pairing, peers
from mesh.peers.peers import Peer
from mesh.router import Router
from meshpost.text import counted
from meshpost.units import HOUR, KIB, MIB, MINUTE, show_duration, show_size
from node.mail import mailbox
from node.mail.context import MailContext
from node.notices.notifier import Notifier
from node.store.writer import Writer
from node.upkeep.stuck.rules import USUAL_LIMIT, Wait
from scheduler.attached.waker import Waker
from scheduler.jobs import jobs
from scheduler.runners.supervisor import Supervisor
from scheduler.sentinels import kinds
from scheduler.sentinels.pool import SentinelPool
from scheduler.state import activations, agents, signals
from scheduler.state.activations import Activation
from scheduler.state.agents import Agent
from scheduler.timers.steady_clock import DOUBT

MOST = 100  # Agents of each sort, and timers, in one look.
SLOWEST_DISK = 20 * MIB  # Bytes a second. After a restart, a peer reads files again to verify them.
SLOWEST_LINK = 16 * KIB  # Bytes a second. What is in flight gets the time that this would take.
# Seconds that a wait may last, where it is not the usual.
CANNOT_WRITE = 10
PUT_OFF = 15
LAST_STEP = MINUTE  # For a runner to end, or for a sentinel's last look.
UNFETCHED = 2 * MINUTE  # A client's model has to answer before its mail is taken.
NO_SLOT = 2 * HOUR  # Twice an activation's usual limit.


class Survey(NamedTuple):
    store: Writer
    mail: MailContext
    router: Router
    supervisor: Supervisor
    waker: Waker
    notifier: Notifier
    sentinels: SentinelPool

    def storage(self, now: float) -> Iterator[Wait]:
        if error := self.store.why_unwritable():
            yield Wait("writes", None, None, "the node cannot write", *error, CANNOT_WRITE)
        if self.mail.disk_is_low:
            floor = show_size(self.mail.limits.free_disk)
            reason = f"its disk has under limits.freeDisk, {floor}"
            fix = "Free some space, or lower `limits.retention`."
            yield Wait("disk", None, None, "the node takes no mail", reason, fix, limit=0)

    def deliveries(self, now: float) -> Iterator[Wait]:
        for peer in peers.everyone(self.store.db):
            route = self.router.route(peer)
            if copies.TWO_COPIES in (warning := self.router.error(peer) or ""):
                what = f"mail between {peer.name} and here reaches only one copy of a home"
                yield Wait("copies", peer.name, None, what, warning, copies.ADVICE, limit=0)
            is_online = route and route.is_online
            is_disowned = peer.error == pairing.NOT_PAIRED and not is_online
            if is_disowned and outbox.backlog(self.store.db, peer.number)[0]:
                what, fix = f"mail for {peer.name} cannot go", pairing.after_unpairing(peer.name)
                reason = f"{peer.name} is no longer paired with this node"
                yield Wait("unpaired", peer.name, None, what, reason, fix, PUT_OFF)
            for wait in self._owed_to(peer):
                # Its time is kept, so a link that drops before each ack does not hide it.
                yield wait if is_online else wait._replace(can_move=False)

    def idle_agents(self, now: float) -> Iterator[Wait]:
        if self.supervisor.closings:  # `down --drain` holds them back.
            return
        db = self.store.db
        running = {each.agent: each.id for each in activations.running(db)}
        crowded_out = []
        for agent in scheduler.stuck.idle_with_signals(db, attached=False, most=MOST):
            if agent.address in running:
                continue
            pending = next(signals.in_stage(db, agent.address, signals.PENDING), None)
            if pending and len(running) >= self.mail.limits.activations:
                crowded_out.append(agent.address)
            elif pending or agent.alarm_at is None:  # With an alarm, it waits for its next try.
                yield _not_started(agent)
        if crowded_out:
            yield Wait(
                *("slots", None, frozenset(running.values())),
                f"{crowded_out[0]} gets no slot",
                f"all {len(running):,} are in use, and no activation ends",
                "See `meshpost activations`, and stop one; or raise `limits.activations`.",
                NO_SLOT,
            )

    def attached_agents(self, now: float) -> Iterator[Wait]:
        """One that cannot be woken fetches its mail when it likes."""
        for agent in scheduler.stuck.idle_with_signals(self.store.db, attached=True, most=MOST):
            name = agent.address
            if self.waker.way_to_wake(name):
                yield Wait(
                    *("agent", name, (agent.since, _next_signal(self.store, name))),
                    f"{name} can be woken, and does not take its mail",
                    fix=f"Look at its client, or take the mail with `meshpost recv --as {name}`.",
                    limit=UNFETCHED,
                )

    def runs(self, now: float) -> Iterator[Wait]:
        for each in activations.running(self.store.db):
            if wait := self._run(each):
                yield wait
        for job in jobs.being_cancelled(self.store.db)[:MOST]:
            what = f"the job {job.id[-8:]} of {job.owner} was cancelled, and does not end"
            fix = f"See `meshpost jobs logs {job.id[-8:]}`, and kill its shim if that is suspended."
            yield Wait("job", job.id, None, what, None, fix, LAST_STEP)

    def deadlines(self, now: float) -> Iterator[Wait]:
        """Timers and sentinels rightly wait for a while after a large step of the clock."""
        db = self.store.db
        for timer in scheduler.stuck.overdue_timers(db, now, MOST):
            what = f"the timer {timer.id[-8:]} of {timer.owner} is due, and does not fire"
            wait = Wait("timer", timer.id, timer.next_at, what, limit=DOUBT + USUAL_LIMIT)
            if why := timer.why_paused:
                wait = wait._replace(reason=why, fix="See `meshpost timers`.")
            yield wait
        if sentinel := scheduler.stuck.overdue_sentinel(db, now, self.sentinels.copying()):
            what = f"the sentinel {sentinel.id[-8:]} of {sentinel.owner} outlasts its time"
            limit = DOUBT + LAST_STEP + kinds.named(sentinel.spec.kind).time_to_finish
            yield Wait("sentinel", sentinel.id, None, what, limit=limit)
        sent, held = outbox.overdue(db, now, 1), mailbox.overdue(db, now, 1)
        if mark := (*(each.message for each in sent), *(each.message for each in held)):
            what = "mail whose time has run out does not bounce"
            yield Wait("expiry", None, mark, what, limit=DOUBT + USUAL_LIMIT)
        lent = signals.oldest_lease(db)
        if lent is not None and lent + self.mail.limits.lease <= now:
            yield Wait("lease", None, lent, "mail whose lease has run out is not offered again")

    def notices(self, now: float) -> Iterator[Wait]:
        if self.mail.operator and not self.mail.forwards_to(self.store.db):
            what = f"mail for user is not forwarded to {self.mail.operator}"
            fix = "Pair with that node, or mend `node.operator` and run `meshpost reload`."
            yield Wait("operator", None, None, what, "its node is no peer of this one", fix)
        for key, each in self.notifier.loops.items():
            if each.error:
                what = f"the notice to {each.notice.target} does not get through"
                fix = "Mend it in node.yaml, and run `meshpost reload` and `meshpost notices test`."
                yield Wait("notice", each.notice.target, key, what, each.error, fix)

    def _owed_to(self, peer: Peer) -> Iterator[Wait]:
        db, name = self.store.db, peer.name
        count, size = outbox.backlog(db, peer.number)
        ask_there = f"Run `meshpost doctor` on {name}, and see `meshpost outbox` here."
        fronts = owed.fronts(db, peer.number) if count else []
        # Any of the mail may be in flight ahead of any other, and of the receipts.
        in_flight = min(size, WINDOW_BYTES + max((each.size for each in fronts), default=0))
        limit = USUAL_LIMIT + in_flight / SLOWEST_LINK
        for front in fronts:
            to = f"{front.recipient.removeprefix(f'{DEFAULT_PROJECT}/')}@{name}"
            what = f"mail to {to} is put off" if front.reason else f"mail to {to} gets no answer"
            acked = None if front.files is None else owed.files_acked(db, peer.number)
            to_verify = (front.files or 0) / SLOWEST_DISK
            yield Wait(
                *("mail", name, (front.message, bool(front.reason), acked)),
                f"{what}, with {counted(count, 'message')} queued for {name}",
                *(front.reason, ask_there, PUT_OFF if front.reason else limit + to_verify),
                lane=front.priority,
                # The others rightly wait behind what is more urgent.
                can_move=bool(front.reason) or front is fronts[0],
            )
        if receipt := owed.first_receipt(db, peer.number):
            what = f"{name} is online, and does not confirm receipts"
            yield Wait("receipts", name, receipt, what, None, ask_there, limit + USUAL_LIMIT)

    def _run(self, run: Activation) -> Wait | None:
        spec = self.mail.plans.agent(self.store.db, run.agent)
        to_end = LAST_STEP + (spec.grace_ms / 1000 if spec else 0)
        what = f"the activation {run.id[-8:]} of {run.agent} does not end"
        wait = Wait("activation", run.agent, None, what)
        look = f"See `meshpost logs {run.id[-8:]}` and node.log, and end its process or container."
        if run.ending:
            reason = f"it is being ended ({run.ending.rstrip('.')})"
            return wait._replace(mark=(run.id, "ending"), reason=reason, fix=look, limit=to_end)
        if not self.supervisor.is_alive(run.id):
            return wait._replace(mark=(run.id, "gone"), reason="its runner has gone")
        if spec and spec.timeout_ms:
            timeout = spec.timeout_ms / 1000
            reason = f"it is past its limit of {show_duration(timeout)}"
            return wait._replace(mark=run.id, reason=reason, fix=look, limit=timeout + to_end)
        return None


def _not_started(agent: Agent) -> Wait:
    name = agent.address
    wait = Wait("agent", name, agent.activation, f"{name} has mail, and is not started")
    if agent.state == agents.FAILED:
        fix = f"When it is mended, run `meshpost agents retry {name}`."
        return wait._replace(reason=f"it has failed: {agent.error}", fix=fix)
    if agent.wants_disk:
        reason = f"its input of {show_size(agent.wants_disk)} would leave under limits.freeDisk"
        return wait._replace(reason=reason, fix="Free some space, or let the other agents end.")
    return wait._replace(what=f"{wait.what} though a slot is free")


def _next_signal(store: Writer, agent: str) -> int | None:
    return next((each.number for each in signals.waiting(store.db, agent)), None)
