"""Running jobs, reading their output and waiting for their ends."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

from meshpost.client import features, mail
from meshpost.client.files import AnyPath, Paths
from meshpost.client.methods import ClientBase, operation
from meshpost.client.restarts import LONGEST_RESTART
from meshpost.client.steps import (
    ConnectionLost,
    Duration,
    OnWait,
    Request,
    Steps,
    Wait,
    items,
    result,
    seconds,
)
from meshpost.errors import BadInput, TimedOut
from meshpost.hints import Any
from meshpost.protocol.features import JOBS
from meshpost.records import Job, Json, Message
from meshpost.units import MAX_DURATION, show_duration

REDRAW = 0.5  # Seconds between looks at a followed job's unfinished line.

# It is given the new whole lines, and then the last line, which may yet change.
OnOutput = Callable[[str, str], object]


class Jobs(ClientBase):
    @operation
    def run(
        self,
        command: Sequence[AnyPath],
        *,
        name: str | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        notify: str | None = None,
        priority: str = "P2",
        slot: str | None = None,
        fail_on: str | None = None,
        stall: Duration | None = None,
        lifetime: Duration | None = None,
        collect: Paths = (),
        key: str | None = None,
        on_wait: OnWait | None = None,
    ) -> Steps[Job]:
        """Starts a job, by default in this folder and environment. Its end comes as mail."""
        if isinstance(command, str | os.PathLike):
            raise BadInput('A command is a list of words. For a shell, give ["sh", "-c", TEXT].')
        if cwd == "":
            raise BadInput("The job's folder is empty. Perhaps a variable is not set.")
        args = {
            "command": _plain(command),
            "name": name,
            "cwd": (cwd and os.fspath(cwd)) if self._on else _folder(cwd),
            "env": None
            if self._on and env is None
            else _environment(os.environ if env is None else env),
            "notify": notify,
            "priority": priority,
            "slot": slot,
            "failOn": fail_on,
            "stall": None if stall is None else seconds(stall),
            "for": None if lifetime is None else seconds(lifetime),
            "collect": _plain([collect] if isinstance(collect, str | os.PathLike) else collect),
            "key": os.urandom(16).hex() if key is None else key,
        }
        yield from features.require([JOBS], None)
        wait = Wait(LONGEST_RESTART, on_wait, reached=True)
        try:
            return Job((yield from wait.persist(lambda: Request("jobs.run", args))))
        except ConnectionLost as error:
            raise ConnectionLost(
                f"The job may or may not have been taken: `meshpost jobs --all` will say. {error}"
            ) from None

    @operation
    def jobs(self, *, all: bool = False) -> Steps[list[Job]]:  # noqa: A002
        """The running and queued jobs, oldest first; with `all`, the ended ones too."""
        yield from features.require([JOBS], None)
        return [Job(fields) for fields in (yield from items("jobs", all=all))]

    @operation
    def show_job(self, id: str) -> Steps[Job]:  # noqa: A002
        """A job as it is now."""
        yield from features.require([JOBS], None)
        return Job((yield from result("jobs.logs", id=id, after=-1))["job"])

    @operation
    def job_logs(self, id: str) -> Steps[str]:  # noqa: A002
        """What a job has printed so far, stdout and stderr together, without colours."""
        yield from features.require([JOBS], None)
        # Up to where it ends now, since a job may print faster than this reads.
        end = (yield from result("jobs.logs", id=id, after=-1))["next"]
        texts, after = [], 0
        while True:
            page = yield from result("jobs.logs", id=id, after=after)
            texts.append(page["text"])
            if not after < page["next"] <= end:
                return "".join([*texts, page["unfinished"]])
            after = page["next"]

    @operation
    def follow_job(
        self,
        id: str,  # noqa: A002
        on_output: OnOutput,
        *,
        on_wait: OnWait | None = None,
    ) -> Steps[Job]:
        """Calls `on_output(lines, unfinished)` until the job ends. Its notice stays unread."""
        wait, after, unfinished = Wait(MAX_DURATION, on_wait, reached=True), 0, ""
        yield from features.await_support(JOBS, wait)
        while True:
            page = yield from _page(id, after, wait)
            if page["text"] or page["unfinished"] != unfinished:
                on_output(page["text"], unfinished := page["unfinished"])
            if page["job"]["outcome"] and page["next"] <= after:
                return Job(page["job"])
            after = page["next"]

    @operation
    def cancel_job(self, id: str) -> Steps[Job]:  # noqa: A002
        """Ends a job, and waits for that. Its notice comes as usual."""
        yield from features.require([JOBS], None)
        return Job((yield from result("jobs.cancel", id=id)))

    @operation
    def wait_for_job(
        self,
        id: str,  # noqa: A002
        wait: Duration | None = None,
        *,
        on_wait: OnWait | None = None,
        ack: bool = True,
    ) -> Steps[Job]:
        """The job with its `notice`, once it has ended. Else TimedOut."""
        # A job outlasts its node, so a node that is down is waited for from the start.
        limit = Wait(MAX_DURATION if wait is None else seconds(wait), on_wait, reached=True)
        yield from features.await_support(JOBS, limit)
        had_ended = False
        while True:
            end = yield from limit.persist(
                lambda: Request("jobs.wait", {"id": id, "wait": limit.turn})
            )
            job = Job(end["job"], end["notice"] and Message(end["notice"]), end["leased"])
            if job.notice and job.leased and ack:
                yield from mail.ack_if_possible([job.notice.id], on_wait)
            # A job that ended just as the node's wait ran out has its notice in the next answer.
            if job.notice or had_ended:
                return job
            if not ((had_ended := bool(job.outcome)) or limit.left):
                raise TimedOut(
                    f"The job {job.id} has not ended in {show_duration(limit.length)}. "
                    "It goes on, and its notice will come as mail."
                )


def _page(job_id: str, after: int, wait: Wait) -> Steps[Json]:
    args = {"id": job_id, "after": after, "wait": REDRAW}
    page: Json = yield from wait.persist(lambda: Request("jobs.logs", args))
    wait.tell(None)
    return page


def _plain(words: Iterable[Any]) -> list[Any]:
    return [os.fspath(each) if isinstance(each, os.PathLike) else each for each in words]


def _folder(cwd: AnyPath | None) -> str:
    if (named := "." if cwd is None else os.fspath(cwd)).startswith(("/", "~")):
        return named
    try:
        return os.path.join(os.getcwd(), named)  # noqa: PTH109, PTH118
    except FileNotFoundError:
        raise BadInput("The current folder has been removed. Change to another.") from None


def _environment(variables: Mapping[str, str]) -> dict[str | bytes, str | bytes]:
    def portable(text: str) -> str | bytes:
        """Python holds the bytes that are not UTF-8 as surrogates, which cannot travel."""
        is_lossy = isinstance(text, str) and any("\ud800" <= char <= "\udfff" for char in text)
        return os.fsencode(text) if is_lossy else text

    return {portable(name): portable(value) for name, value in variables.items()}
