"""A task, laid out for a person: what has become of it, and what to do next."""

from collections.abc import Iterator, Mapping
from typing import Any

from meshpost.text import flattened
from node.cli.terminal.messages import file_lines, local_time, relative
from node.cli.terminal.output import colour_of, escape, escape_lines, paint, short
from node.cli.terminal.tables import details

Story = Mapping[str, Any]

_BECAME = {
    "waiting": "is waiting",
    "blocked": "is blocked",
    "stalled": "has stalled",
    "cancelled": "was cancelled",
    "exhausted": "ran out of time",
    "killed": "was ended",
    "refused": "was refused",
    "failed": "has failed",
}
_EVENTS = {
    "task.sent": "Sent to {to}",
    "task.open": "With its worker",
    "task.queued": "In the queue",
    "task.run_stalled": "Its run has stalled",
    "task.waiting": "Waiting again",
    "task.exhausted": "Out of time",
    "message.created": "Arrived",
    "message.queued": "Stored",
    "message.read": "Read by its worker",
    "message.attempt_failed": "Trouble",
}


def why_not_done(task: Story) -> str:
    data = (task.get("notice") or {}).get("data")
    notes = data.get("notes") if isinstance(data, dict) else None
    became, why = _BECAME.get(task["state"], f"is {task['state']}"), task["reason"] or notes
    if task["state"] == "waiting" and task["waitingFor"]:
        became += f" for {task['waitingFor']}"
    return f"The task {short(task['id'])} {became}" + (f": {_sentence(str(why))}" if why else ".")


def next_step(task: Story) -> str:
    name, state = short(task["id"]), task["state"]
    if state == "blocked" and task.get("canResume") is False:
        return "Its worker's node cannot resume it. Give a new task, with your answer."
    if state == "blocked":
        return f"Answer with `meshpost tasks resume {name} ANSWER`."
    if state == "stalled":
        return (
            f"It stays open: `meshpost tasks retry {name}` starts it anew, and `resume` or "
            "`cancel` work too."
        )
    if state in ("waiting", "open", "done") or "tasks retry" in (task["reason"] or ""):
        return ""
    return f"`meshpost tasks retry {name}` starts it anew."


def where_it_waits(waits_on: str | None, here: str) -> str:
    """For someone who wants to know whether this machine may be turned off."""
    if waits_on == here:
        return f"It waits on this node, so {here} must be up to send it."
    return f"It waits on {waits_on}, so this node need not stay up." if waits_on else ""


def result_lines(task: Story) -> str:
    """One of several. Its lines are marked, so that no report can pass for another's."""
    lines = [_heading(task)]
    if notice := task["notice"]:
        lines += _marked(notice["body"].partition("\n")[2].strip("\n"))
        lines += (f"{paint('├', dim=True)} {line}" for line in file_lines(notice))
    return "\n".join(lines) + "\n"


def whole_story(task: Story, here: str, is_given: bool) -> str:
    lines = [_heading(task)]
    for title, value in _facts(task, here, is_given).items():
        if value:
            lines.append(f"  {paint(title.ljust(7), dim=True)}  {escape(flattened(value))}")
    lines += ["", paint("Asked", bold=True), *_marked(task["body"])]
    if notice := task["notice"]:
        lines += ["", paint("Told", bold=True), *_marked(notice["body"])]
        lines += (f"{paint('├', dim=True)} {line}" for line in file_lines(notice))
    if told := list(_history(task)):
        lines += ["", paint("History", bold=True), *told]
    return "\n".join(lines) + "\n"


def _heading(task: Story) -> str:
    state = paint(task["state"], fg=colour_of(task["state"]))
    return f"{task['id']}  {state}  {paint(task['worker'], bold=True)}  {escape(task['title'])}"


def _facts(task: Story, here: str, is_given: bool) -> dict[str, str | None]:
    is_over, why = task["endedAt"] is not None, task["waitingFor"]
    now = f"{task['worker']} is {task['workerStatus']}." if task["workerStatus"] else None
    if why and task["state"] in ("waiting", "cancelled"):
        where = where_it_waits(task["waitsOn"], here) if is_given else ""
        now = f"Waiting for {_sentence(why)} {where}"
    elif why:
        now = f"Not delivered yet: {_sentence(why)}"
    return {
        "Given": f"{relative(task['createdAt'])}, by {task['giver']}",
        "After": ", ".join(map(short, task["after"])),
        "Now": now if why or not is_over else None,
        "Ended" if is_over else "Due": relative(task["endedAt"] or task["expiresAt"]),
        "Why": task["reason"],
        "Folder": task.get("runDir"),
        "Next": next_step(task) if is_given else None,
    }


def _history(task: Story) -> Iterator[str]:
    for at, each in enumerate(task["events"]):
        if at and each["event"] == "message.queued":  # An attempt's, which "Sent to" has told of.
            continue
        detail = {name: value for name, value in each["detail"].items() if name != "attempt"}
        words = _EVENTS.get(each["event"]) or each["event"].rpartition(".")[2].capitalize()
        if each["event"] == "message.read" and detail.get("reason"):  # By the node, to pass it on.
            words = "Taken"
        if "{to}" in words:
            words = words.format(to=detail.pop("to", "its worker"))
        said = f"{words.replace('_', ' ')}: {details(detail)}".removesuffix(": ")
        yield f"  {paint(local_time(each['at'])[:-4], dim=True)}  {escape(said)}"


def _marked(text: str) -> list[str]:
    return [f"{paint('│', dim=True)} {line}" for line in escape_lines(text)] if text else []


def _sentence(text: str) -> str:
    text = flattened(text)
    return text if text.endswith((".", "?", "!")) else f"{text}."
