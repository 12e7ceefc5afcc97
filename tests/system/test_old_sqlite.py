"""Nodes on the real libraries that Ubuntu 22.04 and RHEL 9 have. `.ci/run` fetches them."""

import ast
import re
import sys
from pathlib import Path

import pytest

from meshpost.errors import MeshpostError
from node.schema import open_database
from tests.programs import missing
from tests.system.harness import SHOUT, eventually, pair

ROOT = Path(__file__).parents[2]
PACKAGES = ("mesh", "scheduler", "node")

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it uses Linux's LD_PRELOAD")


def environment(version):
    """3.37 comes second, for two functions that Python links to and that a node never calls."""
    paths = [ROOT / ".venv/sqlite" / each / "lib/libsqlite3.so.0" for each in (version, "3.37.0")]
    if not all(path.exists() for path in paths):
        missing(f"SQLite {version} is not in .venv/sqlite, where .ci/run puts it")
    return {"LD_PRELOAD": ":".join(map(str, paths))}


def literals():
    """Every literal of the source, with its place."""
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for each in ast.walk(ast.parse(path.read_text())):
            if isinstance(each, ast.Constant) and isinstance(each.value, str):
                yield f"{path.relative_to(ROOT)}:{each.lineno}", each.value


def test_no_sql_is_spelt_in_a_way_that_came_after_3_34():
    newer = re.compile(
        r"\bRETURNING\b|ON CONFLICT\s+DO UPDATE|DROP COLUMN|\)\s*STRICT|\bMATERIALIZED\b|->>"
        r"|(?:RIGHT|FULL)(?: OUTER)? JOIN|DISTINCT FROM|\b(?:unixepoch|octet_length|concat)\("
    )
    assert [place for place, text in literals() if newer.search(text)] == []


def test_nodes_on_3_34_and_3_37_do_their_work(make_node):
    alpha, beta = make_node(up=False), make_node("beta", {"agents": {"shout": SHOUT}}, up=False)
    for node, version in ((alpha, "3.37.0"), (beta, "3.34.0")):
        node.env = environment(version)
        assert any(f"/{version}/" in each.path for each in node.up().daemon.memory_maps())
    pair(alpha, beta)
    assert alpha.client().ask("shout@beta", "hello", wait=30).body == "HELLO"
    beta.call("at", when="1s", body="reminder")
    beta.call("watch", kind="file", params={"path": str(beta.home / "node.yaml")}, **{"for": 1})
    eventually(lambda: len(beta.client().inbox()) == 2)
    assert beta.call("search", query="reminder")["items"]
    assert [each for each in beta.json("doctor") if each["status"] == "broken"] == []


def test_a_library_that_is_too_old_is_named_by_up_and_by_doctor(make_node):
    node = make_node(up=False)
    node.env = environment("3.32.3")
    lack = "SQLite 3.32.3, and meshpost needs 3.34"
    assert lack in node.run("up", "-d", code=1).stderr
    assert lack in node.run("doctor", code=1).stdout


def test_a_part_that_the_library_lacks_is_named(monkeypatch):
    absent = {"FTS9": "CREATE VIRTUAL TABLE words USING fts9 (body)"}
    monkeypatch.setattr("node.store.database._OPTIONAL", absent)
    with pytest.raises(MeshpostError, match=r"built without FTS9\. Install"):
        open_database(":memory:")
