"""How a worker can finish a task, by how it runs and its `tools`, and how it is told. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from meshpost.text import shortened
from scheduler.config import tools
from scheduler.config.agent_spec import AgentSpec

ASKED, EARLIER_REPORT = "task.md", "earlier-report.md"
MAX_RECALLED = 2_000  # Characters of what was asked, for a worker that cannot read task.md.

_TOOL_NAMES = {
    "claude": "mcp__meshpost__done",
    "codex": "mcp__meshpost.done",
    "gemini": "mcp_meshpost_done",
    "acp": "done",  # Each agent puts its own prefix before it.
}

_TOOL = """\
As your very last step, call your tool `{tool}` with `run` set to {run}, and your whole report as
`report`. Set `blocked` if you cannot go on without an answer.
"""
_TOOL_WITH_FILES = "Files that you list in `attach` go back with the report.\n"
_TOOL_WITH_FOLDER = "Files that you list in `attach`, or leave in its folder's out/, go back too.\n"
_REPORT = """\
Write your report to report.md in that folder. Files that you leave in its out/ go back with it.
"""
_COMMAND = """\
Then, as your very last step, run:

    meshpost done {run} [--blocked] [--commit SHA] [--notes TEXT] [--attach PATH]

Without that command: write {{"status": "done"}}, or "blocked", as JSON to DONE.tmp in the folder,
and rename it to DONE.
"""
_OR_TOOL = "If you have meshpost's tool `done`, just call that, with `run` and your `report`.\n"
_FILE = """\
Then, as your very last step, write {{"status": "done"}} to the file DONE in that folder, or
{{"status": "blocked"}} if you cannot go on without an answer.
"""
_OR_COMMAND = "If your image has the meshpost command, `meshpost done {run}` writes it for you.\n"
_END = "Nothing else ends the task, and that wakes {giver}. The time is up at {deadline}.\n"
_RESUMED = "This goes on from your earlier work on the task. The text above is its giver's answer."


class Way(NamedTuple):
    steps: str  # A template.
    has_folder: bool = True  # It can reach the run's folder without asking anybody.
    reads_files: bool = True


BY_FILE = Way(_REPORT + _FILE)


def of(spec: AgentSpec | None, connected: Sequence[str | None] = ()) -> Way | None:
    """None if it has no way. `connected` has the client of each of its live sessions."""
    may_call = spec is None or tools.allows(spec.tools, tools.DONE)
    if spec and spec.a2a:  # Its runner finishes it, and passes on only the text and the files.
        return Way(_by_tool("done"), has_folder=False, reads_files=False)
    if spec and spec.model:
        offered = tools.OWN_IN_CONTAINER if spec.docker else ()
        has = {each for each in offered if tools.allows(spec.tools, each)}
        writes, reads = (bool(has & {tools.SHELL, each}) for each in (tools.WRITE, tools.READ))
        if may_call:
            return Way(_by_tool("done") + _TOOL_WITH_FOLDER * writes, writes, reads)
        return BY_FILE._replace(reads_files=reads) if writes else None
    if not may_call:
        return BY_FILE
    if spec and spec.client:
        return Way(_by_tool(_TOOL_NAMES[spec.client.name]) + _TOOL_WITH_FOLDER)
    if spec and spec.docker:  # The node cannot tell what an image has.
        return Way(_REPORT + _FILE + _OR_COMMAND)
    if spec and spec.command:
        return Way(_REPORT + _COMMAND)
    if names := {_TOOL_NAMES[each] for each in connected if each in _TOOL_NAMES}:
        name = "done" if len(names) > 1 else names.pop()
        return Way(_by_tool(name) + _TOOL_WITH_FILES, has_folder=False)
    return Way(_REPORT + _COMMAND + _OR_TOOL)


def why_none(worker: str) -> str:
    return (
        f"{worker} could never finish a task: its `tools` allow neither {tools.DONE} nor writing "
        f"a file. Its operator can add {tools.DONE} to them."
    )


def why_no_code(worker: str) -> str:
    return (
        f"{worker} cannot work on a task's code: an `a2a` agent gets no checkout, and a `model` "
        "agent has tools for files only in a container. Give it to another agent, or without "
        f"--repo; or a model's operator can add `docker` and allow {tools.READ}."
    )


def instructions(way: Way, run: str, folder: str, giver: str, deadline: str) -> str:
    where = f", and its folder is {folder}" if way.has_folder else "."
    steps = (way.steps + _END).format(run=run, giver=giver, deadline=deadline)
    return f"Its run is {run}{where}\n{steps}"


def resumed(way: Way, asked: str) -> str:
    if way.has_folder and way.reads_files:
        return (
            f"{_RESUMED}\nIn its folder, {ASKED} has what you were first asked, and "
            f"{EARLIER_REPORT} your last report.\n"
        )
    quoted = "".join(f"> {line}\n" for line in shortened(asked, MAX_RECALLED).splitlines())
    return f"{_RESUMED}\nBefore that, you were told:\n{quoted}"


def _by_tool(name: str) -> str:
    return _TOOL.replace("{tool}", name)
