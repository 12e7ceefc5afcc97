"""Sends each timer's beats when they are due, whatever the clock does meanwhile."""

import json
import logging
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

import trio

from envelope.address import whole_address
from envelope.message import TIMER, Draft
from envelope.ports import NEVER, Clock, Store, Transaction
from envelope.priority import Priority
from meshpost.text import quoted
from meshpost.units import MINUTE, show_duration, show_time
from scheduler.ports import Mailer
from scheduler.state import agents
from scheduler.timers import timers
from scheduler.timers.steady_clock import DOUBT, LARGE_STEP, SteadyClock
from scheduler.timers.timers import Timer

AT_ONCE = 200  # Beats in one commit.
MAX_LOGGED = 100_000  # Paused timers that are remembered as logged.
CLOCK_CHECK = 10  # Seconds between checks for a clock that has moved.
SHORTEST_WAIT = 0.001  # Seconds, while a step of the clock is doubted.

log = logging.getLogger(__name__)


class TimerLoop:
    def __init__(self, store: Store, clock: Clock, mailer: Mailer) -> None:
        self._store, self._mailer, self._clock = store, mailer, SteadyClock(clock)
        # Offsets of the clock: at the last pass, and before its last step forwards.
        self._offset = self._before_step = NEVER
        self._review_at = -NEVER  # By trio's clock: when cron timers are to follow a step back.

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._store.tend, [timers.CHANGED], self._fire)
            while True:
                await trio.sleep(CLOCK_CHECK)
                has_moved = abs(self._clock.offset() - self._offset) > 1
                if has_moved or trio.current_time() >= self._review_at:
                    self._store.touch(timers.CHANGED)

    def _fire(self, tx: Transaction) -> float:
        """Send the beats that are due. Returns when to be called again."""
        self._follow_clock(tx)
        now = tx.now - self._clock.doubted_step()
        for timer in self._running(tx, timers.due_by(tx.db, now), AT_ONCE):
            last, beats = timer.last_beat, timer.beats
            if last is None or not self._mailer.is_unread(tx.db, last):
                last, beats = self._mailer.notify(tx, self._beat(tx, timer)), beats + 1
            fired = timer._replace(last_beat=last, beats=beats, told_of_pause=False)
            timers.advance(tx, fired, timer.schedule.after(timer.next_at, now))
        coming = self._running(tx, timers.due_by(tx.db, NEVER), 1)
        first = min((timer.next_at for timer in coming), default=NEVER)
        if now == tx.now:
            return first
        # Rounding must not make it the present, or this would run again with nothing to do.
        return tx.now + max(min(first - now, self._clock.doubt_left()), SHORTEST_WAIT)

    def _follow_clock(self, tx: Transaction) -> None:
        """A clock that is set back must silence no timer. The start counts as such a step."""
        offset, before, review_at = self._clock.offset(), self._offset, self._review_at
        is_back = offset < before - 1
        undoes = is_back and abs(offset - self._before_step) < MINUTE
        if is_back:
            timers.shorten_waits(tx, reminders_too=undoes)
            review_at = min(review_at, trio.current_time() + DOUBT)
        if undoes or trio.current_time() >= review_at:
            # As in cron, a small step back repeats no time of day. But the times that a step
            # forwards skipped have not been yet, if this one undoes it.
            settled, review_at = tx.now + (0 if undoes else LARGE_STEP), NEVER
            for timer in self._running(tx, timers.by_cron(tx.db)):
                if timer.next_at > (timer.schedule.after(settled, settled) or NEVER):
                    timers.advance(tx, timer, timer.schedule.after(tx.now, tx.now))

        def note() -> None:
            if abs(offset - before) > 2 * MINUTE:
                self._before_step = before if offset > before else NEVER
            self._offset, self._review_at = offset, review_at

        tx.after_commit(note)

    def _running(
        self, tx: Transaction, some: Iterable[Timer], most: int | None = None
    ) -> list[Timer]:
        """A paused one stays due, so it goes on once its schedule can be followed."""
        paused: list[Timer] = []

        def can_fire(timer: Timer) -> bool:
            if why := timer.why_paused:
                _log_once(f"the timer {timer.id} of {timer.owner} is paused: {why}")
                paused.append(timer)
            return not why

        running = list(islice(filter(can_fire, some), most))
        for timer in paused:
            if not timer.told_of_pause:
                self._mailer.notify(tx, self._word_of_pause(timer))
                timers.advance(tx, timer._replace(told_of_pause=True), timer.next_at)
        return running

    def _word_of_pause(self, timer: Timer) -> Draft:
        """Plain mail, so that nothing takes it for a beat."""
        body = (
            f"The timer {timer.id}, which sends {quoted(timer.body)} to "
            f"{timer.recipient.removeprefix('default/')}, is paused: {timer.why_paused}."
        )
        data = json.dumps({"timer": timer.id, "paused": timer.why_paused})
        owner = whole_address(timer.owner, self._mailer.name)
        return Draft(timer.owner, owner, body, Priority.P2, data=data, automatic=True)

    def _beat(self, tx: Transaction, timer: Timer) -> Draft:
        facts = {"timer": timer.id, "due": show_time(timer.next_at), "beat": timer.beats + 1}
        draft = Draft(timer.owner, timer.recipient, timer.body, timer.priority, TIMER)
        if timer.task:
            task = self._mailer.load(tx.db, [timer.task])[timer.task]
            agent = agents.get(tx.db, timer.owner)
            status = agent.status.status if agent else "the operator"
            duration = f", for {show_duration(tx.now - agent.since)} now" if agent else ""
            facts |= {"task": task.id, "worker": task.destination, "workerStatus": status}
            body = f"The task {task.id} is not finished. {task.destination} is {status}{duration}."
            draft = draft._replace(body=body, answers=task)
        return draft._replace(data=json.dumps(facts), automatic=True)


@lru_cache(maxsize=MAX_LOGGED)
def _log_once(line: str) -> None:
    log.warning("%s", line)
