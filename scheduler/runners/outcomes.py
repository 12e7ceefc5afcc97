"""What the end of a shim means for its activation. No I/O."""

import signal

from envelope.message import utf8_size
from meshpost.units import show_duration, show_size
from scheduler.runners.runner import End, Outcome
from scheduler.runners.shims import NoExit
from scheduler.shim import files
from scheduler.shim.files import Exit

SHIM_KILLED = "Its shim was killed, so its processes were ended. Its exit status is unknown."


def timed_out(seconds: float) -> str:
    return f"It timed out after {show_duration(seconds)}. See the agent's timeoutMs."


def end_of(end: Exit | NoExit, failure: str | None) -> End:
    """`failure` is the runner's own one-line reason, if the command failed by itself."""
    if isinstance(end, NoExit):
        return End(Outcome(SHIM_KILLED) if end.was_started and end.was_watched else None)
    if end.reason in (files.STOPPED, files.SIGNALLED):
        return End(None, end.leftovers)
    reply = end.reply.decode(errors="replace").rstrip("\n")
    if end.reason == files.TIMEOUT:
        failure = timed_out(end.limit or 0)
    # A replacement character is longer than the byte that it replaces.
    elif end.reason == files.LONG_REPLY or utf8_size(reply) > (end.reply_limit or 0):
        failure = (
            f"It printed more than the {show_size(end.reply_limit or 0)} that a reply may hold. "
            "Print less, or raise limits.body."
        )
    if failure is None:
        return End(Outcome(None, reply), end.leftovers)
    tail = end.stderr.decode(errors="replace").strip()
    return End(Outcome(f"{failure}\n{tail}" if tail else failure), end.leftovers)


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
