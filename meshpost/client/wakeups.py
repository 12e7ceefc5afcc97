"""The methods for sentinels, tasks and timers, and those for an agent's turn."""

import os
from typing import Any

from meshpost.client import files, mail, tasks, watching
from meshpost.client.files import Paths
from meshpost.client.methods import ClientBase, operation
from meshpost.client.steps import Duration, OnWait, Steps, items, result, seconds
from meshpost.client.watching import zone_for
from meshpost.records import Json, Notice, Sent, Sentinel, Timer


class Wakeups(ClientBase):
    @operation
    def watch(
        self,
        kind: str,
        /,
        *arguments: Any,
        notify: str | None = None,
        priority: str = "P2",
        lifetime: Duration | None = None,
        every: Duration | None = None,
        and_file: str | os.PathLike[str] | None = None,
        rearm: int = 0,
        **params: Any,
    ) -> Steps[Sentinel]:
        """Arms a sentinel. Its arguments are the command's: `watch("log", path, pattern)`."""
        terms = {"notify": notify, "priority": priority, "andFile": and_file, "rearm": rearm}
        times = {"for": _seconds(lifetime), "every": _seconds(every)}
        return watching.arm(kind, arguments, params, terms | times)

    @operation
    def wait_for(
        self,
        id: str,  # noqa: A002
        wait: Duration | None = None,
        *,
        follow: bool = True,
        on_wait: OnWait | None = None,
        ack: bool = True,
    ) -> Steps[Notice]:
        """A sentinel's notice, once it has ended. `follow` goes on while it is armed again."""
        return watching.notice_of(id, wait, follow, on_wait, ack)

    @operation
    def sentinels(self, *, all: bool = False) -> Steps[list[Sentinel]]:  # noqa: A002
        """The armed sentinels; with `all`, the ended ones too."""
        return [Sentinel(fields) for fields in (yield from items("watch.list", all=all))]

    @operation
    def cancel_sentinel(self, id: str) -> Steps[Sentinel]:  # noqa: A002
        """Ends a sentinel as killed. Whoever else was to hear of it is told."""
        return Sentinel((yield from result("watch.cancel", id=id)))

    @operation
    def task(
        self,
        to: str,
        body: str,
        priority: str = "P3",
        *,
        lifetime: Duration | None = None,
        heartbeat: Duration | None = None,
        key: str | None = None,
        attach: Paths | None = None,
        repo: str | os.PathLike[str] | None = None,
        ref: str | None = None,
        wait: Duration | None = None,
        on_wait: OnWait | None = None,
    ) -> Steps[Sent]:
        """Like `send`, under the DONE contract. Its end comes as a reply to it."""
        args = mail.heading(priority, None, to=to, key=key) | {"body": body}
        times = {"for": _seconds(lifetime), "heartbeat": _seconds(heartbeat)}
        args |= yield from files.code(repo, ref)
        return (yield from mail.send(args | times, attach, wait, on_wait, "task"))

    @operation
    def done(
        self,
        run: str | os.PathLike[str],
        *,
        blocked: bool = False,
        commit: str | None = None,
        notes: str | None = None,
        report: str | None = None,
        attach: Paths | None = None,
    ) -> Steps[Json]:
        """Finishes a task, named by its id, its run's id or its folder. A folder needs no node."""
        return tasks.finish(run, blocked, {"commit": commit, "notes": notes}, report, attach)

    @operation
    def tasks(self, *, all: bool = False) -> Steps[list[Json]]:  # noqa: A002
        """The open tasks, given and taken; with `all`, the given ones that have ended too."""
        return tasks.outstanding(all)

    @operation
    def every(
        self, schedule: Duration, to: str, body: str, priority: str = "P3", *, tz: str | None = None
    ) -> Steps[Timer]:
        """Sends `body` at an interval, or by a cron expression."""
        return _timer("every", "schedule", schedule, tz, to=to, body=body, priority=priority)

    @operation
    def at(
        self, when: Duration, to: str, body: str, priority: str = "P3", *, tz: str | None = None
    ) -> Steps[Timer]:
        """Sends `body` once: after a duration, at a time of day, or at a time in ISO 8601."""
        return _timer("at", "when", when, tz, to=to, body=body, priority=priority)

    @operation
    def timers(self) -> Steps[list[Timer]]:
        """The timers that are set."""
        return [Timer(fields) for fields in (yield from items("timers"))]

    @operation
    def cancel_timer(self, id: str) -> Steps[Timer]:  # noqa: A002
        """Stops a timer. A beat that it has sent stays."""
        return Timer((yield from result("timers.cancel", id=id)))

    @operation
    def boundary(self) -> Steps[list[Json]]:
        """In an activation: takes the P1 signals that came since it began."""
        return result("boundary")

    @operation
    def wait(self) -> Steps[None]:
        """Ends the caller's turn, and returns at once. Its next signal wakes it."""
        yield from result("wait")

    @operation
    def submit(self, report: str) -> Steps[Json]:
        """Ends the caller's turn, and hands its project to the operator."""
        return result("submit", report=report)

    @operation
    def signal(
        self,
        kind: str,
        to: str | None = None,
        priority: str = "P3",
        *,
        useful: bool = False,
        data: Any = None,
    ) -> Steps[Json]:
        """Records a custom signal. With `to`, it wakes that agent."""
        data = mail.checked(data)
        return result("signal", kind=kind, to=to, priority=priority, useful=useful, data=data)


def _seconds(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration)


def _timer(op: str, name: str, when: Duration, tz: str | None, **args: str) -> Steps[Timer]:
    text = f"{seconds(when):f}" if isinstance(when, int | float) else str(when)
    return Timer((yield from result(op, **{name: text}, zone=zone_for(text, tz), **args)))
