"""How a job ended, and what its notice says. No I/O."""

import errno
import os
import shlex
from collections.abc import Sequence
from typing import Any, NamedTuple

from envelope.files import attachments
from meshpost.text import counted, printable, quoted_path, shortened
from meshpost.units import MIB, show_duration, show_size
from scheduler.jobs import jobs
from scheduler.jobs.jobs import Job, Result
from scheduler.ports import Attached
from scheduler.runners.outcomes import signal_name
from scheduler.runners.shims import NoExit
from scheduler.shim import files
from scheduler.shim.files import Exit

SHOWN_COMMAND = 300  # Characters.
_HEADLINES = {jobs.MATCHED: "Failed", jobs.TIMEOUT: "Timed out"}
_NOT_AGAIN = "Its exit status is unknown, and it is not started again."


class Verdict(NamedTuple):
    outcome: str
    result: Result
    remarks: Sequence[str] = ()


def verdict(job: Job, end: Exit | NoExit) -> Verdict:
    if isinstance(end, NoExit):
        if not end.was_started:
            return Verdict(jobs.CANCELLED, Result(reason=f"{job.cancelled} It had not started."))
        why = "Its shim was killed, so its processes were ended."
        if not end.was_watched:
            why = "While its node was down, the machine restarted or its shim was killed."
        return Verdict(jobs.LOST, Result(reason=f"{why} {_NOT_AGAIN}"))
    if end.errno:
        return Verdict(jobs.FAILED, Result(seconds=0.0, reason=why_it_cannot_start(job.spec, end)))
    outcome, reason = _outcome(job, end)
    code = end.status if end.status is not None and end.status >= 0 else None
    signal = signal_name(-end.status) if end.status and end.status < 0 else None
    remarks = [end.warning] if end.warning else []
    if end.leftovers:
        remarks.append(f"Ended with it: {'; '.join(map(printable, end.leftovers))}.")
    result = Result(code, signal, round(end.seconds, 3), end.peak_memory, reason)
    return Verdict(outcome, result, remarks)


def why_it_cannot_start(spec: jobs.JobSpec, end: Exit) -> str:
    culprit, why = end.culprit, os.strerror(end.errno)
    if culprit == spec.cwd:
        return f"Cannot enter the folder {quoted_path(culprit)}: {why}."
    has_bad_first_line = culprit and end.errno in (errno.ENOENT, errno.ENOEXEC)
    advice = " If it is a script, check its #! line." if has_bad_first_line else ""
    return f"Cannot start {quoted_path(spec.command[0])}: {why}.{advice}"


def body(job: Job, node: str, ended: Verdict, tail: str, collected: Attached) -> str:
    result, count = ended.result, len(attachments(collected.manifest))
    facts = [
        result.seconds and show_duration(result.seconds),
        result.peak_memory and f"peak memory {show_size(result.peak_memory // MIB * MIB or MIB)}",
        count and counted(count, "file"),
    ]
    known = ", ".join(str(each) for each in facts if each)
    headline = _HEADLINES.get(ended.outcome, ended.outcome.capitalize())
    lines = [
        f"{headline}: {job.spec.name}" + (f" ({known})" if known else ""),
        result.reason,
        *ended.remarks,
        *collected.warnings,
        f"It is the job {job.id[-8:]} on {node}: {shown_command(job.spec.command)}",
    ]
    if tail:
        on = "" if job.spec.notify.endswith(f"@{node}") else f" --on {node}"
        lines.append(f"\nThe end of its output (`meshpost{on} jobs logs {job.id[-8:]}`):\n{tail}")
    return "\n".join(filter(None, lines))


def data(job: Job, ended: Verdict, tail: str, collected: Attached) -> dict[str, Any]:
    result = ended.result
    return {
        "job": job.id,
        "name": job.spec.name,
        "outcome": ended.outcome,
        "exitCode": result.exit_code,
        "signal": result.signal,
        "seconds": result.seconds,
        "peakMemory": result.peak_memory,
        "reason": result.reason,
        "tail": tail,
        "leftOut": list(collected.warnings),
    }


def shown_command(command: Sequence[str]) -> str:
    return printable(shortened(shlex.join(command), SHOWN_COMMAND))


def _outcome(job: Job, end: Exit) -> tuple[str, str | None]:
    spec = job.spec
    match end.reason:
        case files.STOPPED:
            return jobs.CANCELLED, job.cancelled
        case files.MATCHED:
            return jobs.MATCHED, f"A line matched --fail-on: {end.line}"
        case files.STALLED:
            return jobs.STALLED, f"It printed nothing for {show_duration(spec.stall or 0)}."
        case files.TIMEOUT:
            return jobs.TIMEOUT, f"It reached its limit of {show_duration(spec.limit or 0)}."
        case files.SIGNALLED:
            why = "Its shim was told to end, as when the machine shuts down."
            return jobs.LOST, f"{why} It is not started again."
    if not end.status:
        return jobs.SUCCEEDED, None
    how = f"exited with status {end.status}"
    if end.status < 0:
        how = f"was killed by {signal_name(-end.status)}"
    if end.out_of_memory:
        return jobs.FAILED, f"It {how}: the system's out-of-memory killer struck at that time."
    if (name := signal_name(end.status - 128)).startswith("SIG"):
        how += f", which is how a shell reports {name}"
    return jobs.FAILED, f"It {how}."
