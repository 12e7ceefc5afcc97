"""What the demo does. A scene runs commands, checks what came of them, and only then says so."""

import time
from collections.abc import Callable
from pathlib import Path

from node.admin.demo.nodes import Demo, DemoNode, Narrator, open_demo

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
_FAILURES = "FAILED test_parser.py::test_empty - IndexError\n"
_PATCH = "--- a/parser.py\n+++ b/parser.py\n@@ -7 +7 @@\n-first = text[0]\n+first = text[:1]\n"


def pair(demo: Demo) -> None:
    alpha, beta = demo.add("alpha"), demo.add("beta", _SHOUT)
    alpha.up()
    beta.up()
    beta.run("join", alpha.run("invite", "--accept"))
    demo.until("a link", lambda: _is_linked(alpha) and _is_linked(beta))
    demo.narrator.fact("They are linked directly, with no server between them.")


def ask_and_approve(demo: Demo) -> None:
    alpha, beta = demo["alpha"], demo["beta"]
    at_work = beta.home.path / _AT_WORK
    at_work.touch()
    asking = alpha.begin("ask", "shout@beta", "hello", "--wait", "5m")
    demo.until("the question to be held", lambda: beta.call("held")["items"])
    beta.run("held")
    demo.until("shout to be idle", lambda: _status_of_shout(alpha) == "idle")
    demo.narrator.fact("The agent stays idle until beta's operator lets the message in.")

    beta.run("approve", "--all")
    demo.until("shout to be busy", lambda: _status_of_shout(alpha) == "busy")
    alpha.run("agents")
    demo.narrator.fact("The mail woke shout, and alpha sees it busy. The waiting `ask` prints:")
    at_work.unlink()
    demo.check(alpha.finish(asking) == "HELLO", "the answer HELLO")


def crash(demo: Demo) -> None:
    alpha, beta = demo["alpha"], demo["beta"]
    beta.run("peers", "set", "alpha", "accept")
    beta.crash()
    demo.until("alpha to notice", lambda: not _is_linked(alpha))
    sent = alpha.run("send", "user@beta", "Did you miss me?").split()[0]
    demo.check(alpha.call("trace", id=sent)["state"] == "queued", "the message to be queued")
    demo.narrator.fact("beta is dead, so the message waits on alpha's disk.")

    beta.up()
    demo.until("delivery", lambda: alpha.call("trace", id=sent)["state"] == "delivered")
    copies = [message["id"] for message in beta.call("inbox")["items"]]
    beta.run("recv")
    demo.check(copies == [sent], "one copy of the message")
    demo.narrator.fact("It arrived after the restart, exactly once.")


def hand_over(demo: Demo) -> None:
    alpha, beta = demo["alpha"], demo["beta"]
    beta.call("agents.add", name="builder")
    demo.until("a link", lambda: _is_linked(alpha) and _is_linked(beta))
    (alpha.folder / "failures.log").write_text(_FAILURES)
    alpha.run("task", "builder@beta", "Get the tests green.", "--attach", "failures.log")
    asleep = alpha.begin("recv", "--wait", "1h")
    (run,) = demo.until("the task", lambda: beta.call("tasks", taken=True)["items"])
    beta.run("inbox", "--as", "builder")
    log = Path(beta.run("save", run["id"][-8:], "--as", "builder"))
    demo.check(log.read_text() == _FAILURES, "the log to arrive")
    Path(run["runDir"], "out", "fix.patch").write_text(_PATCH)
    Path(run["runDir"], "report.md").write_text("All 212 tests pass.\n")
    is_open = alpha.call("tasks")["items"] and asleep.poll() is None
    demo.check(is_open, "the task to stay open")
    demo.narrator.fact("builder has left a report, and a patch in out/. Only DONE wakes alpha.")

    beta.run("done", run["id"][-8:], "--as", "builder")
    demo.until("alpha to wake", lambda: asleep.poll() is not None)
    demo.narrator.fact("A sentinel on beta saw DONE, and woke alpha. The waiting `recv` prints:")
    demo.check("All 212 tests pass." in alpha.finish(asleep), "the report")
    notice = alpha.call("thread", id=run["id"])["items"][-1]
    patch = Path(alpha.run("save", notice["id"][-8:]))
    demo.check(patch.read_text() == _PATCH, "the patch to come back")
    demo.narrator.fact("The log went out and the patch came back, with no shared disk.")


SCENES: list[tuple[str, Callable[[Demo], None]]] = [
    ("Two nodes pair with a ticket", pair),
    ("A question is held, approved and answered", ask_and_approve),
    ("A node is killed, and no mail is lost", crash),
    ("A task goes out with a file, and its result wakes the giver", hand_over),
]


def _is_linked(node: DemoNode) -> bool:
    return any(peer["online"] for peer in node.call("peers"))


def _status_of_shout(node: DemoNode) -> str | None:
    agents = node.call("agents")["items"]
    return next((agent["status"] for agent in agents if agent["address"] == "shout@beta"), None)


def play(narrator: Narrator) -> None:
    began = time.monotonic()
    with open_demo(narrator) as demo:
        for number, (title, scene) in enumerate(SCENES, 1):
            narrator.scene(f"{number}/{len(SCENES)}", title)
            scene(demo)
    narrator.close(
        f"That took {time.monotonic() - began:.1f} s. The nodes and their homes are gone."
    )
