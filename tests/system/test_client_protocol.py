"""The manual of the local API is enough to write a client from, and its types are true."""

import re
import subprocess
import sys
from pathlib import Path

from tests.declared import NEED_PROCESSES, OPERATIONS, check_result, is_telling

MANUAL = (Path(__file__).parents[2] / "docs/reference/local-api.md").read_text()


def test_the_manual_has_every_operation():
    assert [op for op in OPERATIONS if f"`{op}`" not in MANUAL] == []


def test_the_manuals_client_sends_a_message(make_node):
    node = make_node()
    (example,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    printed = subprocess.check_output(
        [sys.executable, "-c", example], cwd=node.home, env={"MESHPOST_HOME": "."}, text=True
    )
    assert printed == "delivered\n"
    assert [(m.sender, m.body) for m in node.client().inbox()] == [("script@alpha", "Hello.")]


def test_the_operations_that_need_processes_give_results_of_their_types(make_node, tmp_path):
    pack = tmp_path / "kit.py"
    pack.write_text("from scheduler.toolpacks import tool\n@tool\ndef one(): return 1\n")
    node = make_node("alpha", {"toolpacks": [str(pack)], "notices": [{"command": ["true"]}]})
    for op in sorted(NEED_PROCESSES):
        result = node.call(op, name="kit.one" if op == "tool.call" else None)
        check_result(op, result)
        assert is_telling(result)
