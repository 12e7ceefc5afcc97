"""docs/examples/team, run as its README says."""

import re
import shlex
from pathlib import Path

import yaml

from tests.system.harness import eventually, pair

EXAMPLE = Path(__file__).parents[2] / "docs/examples/team"


def test_a_lead_and_two_workers_on_two_nodes_take_a_task_to_approval(make_node):
    nodes = {name: make_node(name) for name in ("alpha", "beta")}
    alpha, beta = nodes.values()
    pair(alpha, beta)

    def state():
        return {each["name"]: each["state"] for each in alpha.call("project.list")}["census"]

    printed = ""
    for name, line in re.findall(r"(\w+)\$ +meshpost (.*)", (EXAMPLE / "README.md").read_text()):
        if "show" in line:
            eventually(lambda: state() == "submitted")
        printed += nodes[name].run(*shlex.split(line), cwd=EXAMPLE).stdout

    lines = yaml.safe_load((EXAMPLE / "lead.yaml").read_text())["task"].splitlines()[1:]
    assert f"│ {len(' '.join(lines).split())} words in {len(lines)} lines." in printed
    assert state() == "completed"
    ran = beta.json("activations")
    assert {each["agent"] for each in ran} == {"census/worker-1", "census/worker-2"}
    assert [each["state"] for each in ran] == ["completed"] * len(lines)
