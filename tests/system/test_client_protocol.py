"""The manual of the local API is enough to write a client from."""

import re
import subprocess
import sys
from pathlib import Path

from node.api.operations import OPERATIONS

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
