"""`meshpost doctor`: run the checks, and show their findings."""

import re
import shutil
import sys
import textwrap
from collections import Counter
from pathlib import Path

import click

from meshpost.text import counted
from node.admin.doctor.finding import BROKEN, OK, SKIPPED, WARNING, Finding
from node.cli.command import Invocation, command
from node.cli.terminal.output import emit, escape, is_terminal, paint, write
from node.cli.terminal.waiting import slow

MAX_SHOWN = 10  # For people, of one check's findings. The worst come first.

_COLOURS = {BROKEN: "red", WARNING: "yellow", OK: "green", SKIPPED: None}
_MARGIN = " " * 24


@command("meshpost doctor", "meshpost doctor --json")
def doctor(cli: Invocation) -> None:
    """Look for what is wrong, and say how to fix it.

    It works with the node up or down, and changes nothing. It exits 1 if anything is broken;
    warnings alone exit 0.
    """
    from node.admin.doctor.checks import run_checks

    with slow("Still checking.", quiet=3):
        report = run_checks(cli.home, Path.cwd(), cli.agent)
    tally = Counter(each.status for findings in report.values() for each in findings)
    if cli.json:
        emit([{"check": name, **each._asdict()} for name in report for each in report[name]])
    else:
        for name, findings in report.items():
            _show(name, sorted(findings, key=lambda each: list(_COLOURS).index(each.status)))
        write(f"\n{paint(_verdict(tally[BROKEN], tally[WARNING]), bold=True)}\n")
    if tally[BROKEN]:
        raise click.exceptions.Exit(1)


def _show(name: str, findings: list[Finding]) -> None:
    for status, message, fix in findings[:MAX_SHOWN]:
        dim = status == SKIPPED
        mark = paint(status.ljust(7), fg=_COLOURS[status], dim=dim)
        write(f"{mark}  {paint(name.ljust(13), bold=True)}  {_flow(message, dim=dim)}\n")
        if fix:
            write(f"{_MARGIN}{_flow(f'Fix: {fix}', fg='cyan')}\n")
    if more := findings[MAX_SHOWN:]:
        write(f"{_MARGIN}{paint(f'And {len(more):,} more: see --json.', dim=True)}\n")


def _flow(text: str, fg: str | None = None, **marks: bool) -> str:
    lines = [escape(text)]
    if is_terminal(sys.stdout):
        # A command in backticks stays on one line, to be copied. Escaped text has no NUL.
        joined = re.sub("`[^`]*`", lambda match: match[0].replace(" ", "\0"), lines[0])
        width = max(shutil.get_terminal_size().columns - len(_MARGIN), 30)
        lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    return f"\n{_MARGIN}".join(paint(line.replace("\0", " "), None, fg, **marks) for line in lines)


def _verdict(broken: int, warnings: int) -> str:
    if broken:
        return f"{broken:,} broken" + (f", {counted(warnings, 'warning')}." if warnings else ".")
    return f"Nothing is broken; {counted(warnings, 'warning')}." if warnings else "All is well."
