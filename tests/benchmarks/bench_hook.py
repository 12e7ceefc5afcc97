"""The hooks that `connect` installs, with no mail, against an interpreter that does nothing."""

import json
import resource
import statistics
import subprocess
import sys
from pathlib import Path

from node.agents.connect.settings import settings_paths
from tests.benchmarks.bench import Figure, nodes, timed

RUNS = 60
# The shell with which each client runs a hook. Codex takes its user's.
CASES = [("claude", "/bin/sh", "--as=pm"), ("claude", "/bin/sh", "--auto")]
CASES += [("codex", "/bin/bash", "--as=dev")]
RESULT = "x" * 4_000  # Of the tool.


def measure():
    with nodes(alpha={}) as (alpha,):
        for number, (client, shell, whom) in enumerate(CASES):
            (folder := alpha.home.parent / f"work{number}").mkdir()
            yield from _of_client(alpha, folder, client, shell, whom)


def _of_client(node, folder, client, shell, whom):
    node.run("connect", client, whom, cwd=folder, env={"HOME": str(node.home.parent)})
    hooks = json.loads(settings_paths(client, folder).hooks.read_text())["hooks"]

    def fire(name):
        event = {"hook_event_name": name, "session_id": folder.name, "tool_response": RESULT}
        command = [shell, "-c", hooks[name][0]["hooks"][0]["command"]]
        return _run(command, folder, json.dumps(event | {"cwd": str(folder)}))

    def busy():
        return [a["address"] for a in node.call("agents")["items"] if a["status"] == "busy"]

    fire("UserPromptSubmit")
    runs = [(*fire("PostToolUse")[:2], *_python(folder)) for _ in range(RUNS)]
    wall, cpu, bare_wall, bare_cpu = zip(*runs, strict=True)
    # A hook that fails is as silent as one with no mail, and quicker.
    (agent,) = busy()
    node.call("send", to=agent, body="It still works.", priority="P1")
    assert "It still works." in fire("PostToolUse")[2]
    stop = statistics.median(fire("Stop")[0] for _ in range(RUNS // 6))
    assert busy() == []

    wall, bare_wall = statistics.median(wall), statistics.median(bare_wall)
    most = None if whom == "--auto" else 4
    title = f"{client} {whom.partition('=')[0]}, by {Path(shell).name}"
    yield Figure(f"hook after a tool call, no mail: {title}", wall * 1000, "ms")
    yield Figure("the same, against python -c pass", wall / bare_wall, "times", at_most=0.25)
    yield Figure("the same, in CPU time", sum(cpu) / sum(bare_cpu), "times", at_most=0.25)
    yield Figure("at a turn's end, against python -c pass", stop / bare_wall, "times", at_most=most)


def _python(folder):
    return _run([sys.executable, "-c", "pass"], folder, "")[:2]


def _run(command, folder, stdin):
    """Its seconds, its seconds of CPU, and its output."""
    before, ran = _children_cpu(), []
    how = {"cwd": folder, "input": stdin, "text": True, "capture_output": True, "check": True}
    wall = timed(lambda: ran.append(subprocess.run(command, **how)))
    return wall, _children_cpu() - before, ran[0].stdout


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
