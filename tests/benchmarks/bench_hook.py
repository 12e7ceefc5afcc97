"""A hook with no mail, against an interpreter that does nothing."""

import json

from tests.benchmarks.bench import Figure, nodes
from tests.benchmarks.bench_commands import MESHPOST, against_python


def measure():
    with nodes(alpha={}) as (alpha,):
        alpha.call("agents.add", name="pm")
        for client, name in (("claude", "PostToolUse"), ("codex", "Stop")):
            event = json.dumps({"hook_event_name": name, "session_id": "s"}).encode()
            hook, bare = against_python([MESHPOST, "hook", client, "--as", "pm"], alpha.home, event)
            # A hook that fails is as silent as one with no mail, and quicker.
            status = alpha.call("agents")["items"][0]["status"]
            assert status == ("idle" if name == "Stop" else "busy")
            yield Figure(f"hook {client}, {name}, no mail", hook * 1000, "ms")
            yield Figure("the same, against python -c pass", hook / bare, "times", at_most=4)
