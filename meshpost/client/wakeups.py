"""The methods for sentinels, tasks and timers, and those for an agent's turn.

Each imports its steps when it is called, so that a client that only sends mail starts sooner.
"""

import os
from collections.abc import Iterable

from meshpost.client import files, mail
from meshpost.client.files import Paths
from meshpost.client.methods import ClientBase, operation
from meshpost.client.steps import Duration, Ids, OnWait, Steps, items, result, seconds
from meshpost.errors import BadInput
from meshpost.hints import Any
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
        from meshpost.client import watching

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
        from meshpost.client import watching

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
        queue: bool = False,
        after: Ids | None = None,
        quiet: bool = False,
        key: str | None = None,
        attach: Paths | None = None,
        repo: str | os.PathLike[str] | None = None,
        ref: str | None = None,
        wait: Duration | None = None,
        on_wait: OnWait | None = None,
    ) -> Steps[Sent]:
        """Like `send`, under the DONE contract. Its end comes as a reply to it."""
        from meshpost.client import giving

        args = mail.heading(priority, None, to=to, key=key) | {"body": body}
        times = {"for": _seconds(lifetime), "heartbeat": _seconds(heartbeat)}
        args |= yield from giving.new_terms(queue, after, quiet)
        args |= yield from files.code(repo, ref)
        return (yield from mail.send(args | times, attach, wait, on_wait, "task"))

    @operation
    def task_many(
        self,
        to: str,
        bodies: Iterable[str],
        priority: str = "P3",
        *,
        lifetime: Duration | None = None,
        heartbeat: Duration | None = None,
        queue: bool = False,
        after: Ids | None = None,
        quiet: bool = False,
        attach: Paths | None = None,
        repo: str | os.PathLike[str] | None = None,
        ref: str | None = None,
    ) -> Steps[list[str]]:
        """A task for each body, in order. Awaits no verdict. An error's `ids` were given."""
        from meshpost.client import giving

        args = mail.heading(priority, None, to=to)
        args |= {"for": _seconds(lifetime), "heartbeat": _seconds(heartbeat)}
        args |= yield from giving.new_terms(queue, after, quiet)
        args |= yield from files.code(repo, ref)
        return (yield from giving.give_many(args, bodies, attach))

    @operation
    def wait_for_tasks(
        self,
        ids: Ids,
        wait: Duration | None = None,
        *,
        on_wait: OnWait | None = None,
        ack: bool = True,
    ) -> Steps[list[Json]]:
        """Each as `show_task` gives it, once all have ended or are stalled. Else TimedOut."""
        from meshpost.client import giving

        return giving.wait_for(ids, wait, on_wait, ack)

    @operation
    def show_task(self, id: str) -> Steps[Json]:  # noqa: A002
        """A task that was given or taken here: its `state`, `worker`, `report` and history."""
        from meshpost.client import giving

        return giving.control("tasks.show", id=id)

    @operation
    def cancel_task(self, id: str) -> Steps[Json]:  # noqa: A002
        """Ends a task, and has its worker stop."""
        from meshpost.client import giving

        return giving.control("tasks.cancel", id=id)

    @operation
    def retry_task(self, id: str, to: str | None = None) -> Steps[Json]:  # noqa: A002
        """Starts a task anew under the same id, perhaps with another worker."""
        from meshpost.client import giving

        return giving.control("tasks.retry", id=id, to=to)

    @operation
    def resume_task(self, id: str, body: str, *, attach: Paths | None = None) -> Steps[Json]:  # noqa: A002
        """Gives the worker of a blocked or stalled task an answer."""
        from meshpost.client import giving

        attached = yield from files.attaching(attach)
        return (yield from giving.control("tasks.resume", id=id, body=body, **attached))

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
        from meshpost.client import tasks

        if self._on and ("/" in os.fspath(run) or os.path.isdir(run or ".")):  # noqa: PTH112
            raise BadInput("That is a folder of this machine. Name the task by its id.")
        return tasks.finish(run, blocked, {"commit": commit, "notes": notes}, report, attach)

    @operation
    def tasks(self, *, all: bool = False, since: Duration | None = None) -> Steps[list[Json]]:  # noqa: A002
        """The unfinished tasks, given and taken; and `all` that ended, or those within `since`."""
        from meshpost.client import tasks

        return tasks.outstanding(all, _seconds(since))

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
    from meshpost.client import watching

    text = f"{seconds(when):f}" if isinstance(when, int | float) else str(when)
    return Timer((yield from result(op, **{name: text}, zone=watching.zone_for(text, tz), **args)))
