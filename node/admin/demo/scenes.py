"""What the demo does. A scene runs commands, checks what came of them, and only then says so."""

from collections.abc import Callable
from pathlib import Path

from node.admin.demo.stage import Machine, Stage
from node.cli.terminal.output import short

# It works for as long as its file is there, so that the demo cannot miss it being busy.
_AT_WORK = "at-work"
_SHOUT = f"""
agents:
  shout:
    command: [sh, -c, "while [ -e {_AT_WORK} ]; do sleep 0.05; done; tr a-z A-Z"]
    cwd: .
    input: body
    reply: stdout
"""


def pair(stage: Stage) -> None:
    alpha, beta = stage.add("alpha"), stage.add("beta", _SHOUT)
    alpha.up()
    beta.up()
    beta.run("join", alpha.run("invite", "--accept"))
    stage.until("a link", lambda: _is_linked(alpha) and _is_linked(beta))
    stage.narrator.fact("They are linked directly, with no server between them.")


def ask_and_approve(stage: Stage) -> None:
    alpha, beta = stage["alpha"], stage["beta"]
    at_work = beta.home.path / _AT_WORK
    at_work.touch()
    asking = alpha.begin("ask", "shout@beta", "hello", "--wait", "5m")
    stage.until("the question to be held", lambda: beta.call("held")["items"])
    beta.run("held")
    stage.until("shout to be idle", lambda: _status_of_shout(alpha) == "idle")
    stage.narrator.fact("The agent stays idle until beta's operator lets the message in.")

    beta.run("approve", "--all")
    stage.until("shout to be busy", lambda: _status_of_shout(alpha) == "busy")
    alpha.run("agents")
    stage.narrator.fact("The mail woke shout, and alpha sees it busy. The waiting `ask` prints:")
    at_work.unlink()
    stage.check(alpha.finish(asking) == "HELLO", "the answer HELLO")


def crash(stage: Stage) -> None:
    alpha, beta = stage["alpha"], stage["beta"]
    beta.run("peers", "set", "alpha", "accept")
    beta.crash()
    stage.until("alpha to notice", lambda: not _is_linked(alpha))
    sent = alpha.run("send", "user@beta", "Did you miss me?").split()[0]
    stage.check(alpha.call("trace", id=sent)["state"] == "queued", "the message to be queued")
    stage.narrator.fact("beta is dead, so the message waits on alpha's disk.")

    beta.up()
    stage.until("delivery", lambda: alpha.call("trace", id=sent)["state"] == "delivered")
    copies = [message["id"] for message in beta.call("inbox")["items"]]
    beta.run("recv")
    stage.check(copies == [sent], "one copy of the message")
    stage.narrator.fact("It arrived after the restart, exactly once.")


def hand_over(stage: Stage) -> None:
    alpha, beta = stage["alpha"], stage["beta"]
    beta.call("agents.add", name="builder")
    stage.until("a link", lambda: _is_linked(alpha) and _is_linked(beta))
    task = alpha.run("task", "builder@beta", "Get the tests green.").split()[0]
    asleep = alpha.begin("recv", "--wait", "1h")
    (run,) = stage.until("the task", lambda: beta.call("tasks", taken=True)["items"])
    beta.run("tasks")
    Path(run["runDir"], "report.md").write_text("All 212 tests pass.\n")
    is_open = alpha.call("tasks")["items"] and asleep.poll() is None
    stage.check(is_open, "the task to stay open")
    stage.narrator.fact("builder has written its report. alpha sleeps on: only DONE counts.")

    beta.run("done", short(task), "--as", "builder")
    stage.until("alpha to wake", lambda: asleep.poll() is not None)
    stage.narrator.fact("A sentinel on beta saw DONE, and woke alpha. The waiting `recv` prints:")
    stage.check("All 212 tests pass." in alpha.finish(asleep), "the report")


SCENES: list[tuple[str, Callable[[Stage], None]]] = [
    ("Two nodes pair with a ticket", pair),
    ("A question is held, approved and answered", ask_and_approve),
    ("A node is killed, and no mail is lost", crash),
    ("A task is handed over, and its end wakes the giver", hand_over),
]


def _is_linked(machine: Machine) -> bool:
    return any(peer["online"] for peer in machine.call("peers"))


def _status_of_shout(machine: Machine) -> str | None:
    agents = machine.call("agents")["items"]
    return next((agent["status"] for agent in agents if agent["address"] == "shout@beta"), None)
