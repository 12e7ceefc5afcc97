"""A real daemon, on a database that holds another release's settings."""

import json
import sqlite3
from contextlib import closing

from tests.system.harness import SHOUT, eventually


def test_the_node_starts_and_runs_all_but_the_agent_that_it_cannot_limit(make_node, tmp_path):
    node, file, trace = make_node(), tmp_path / "shop.yaml", tmp_path / "ran"
    boxed = {"command": ["touch", str(trace)], "docker": {"image": "box"}}
    file.write_text(json.dumps({"name": "shop", "agents": {"dev": SHOUT, "box": boxed}}))
    node.run("project", "add", file)
    node.run("project", "start", "shop")
    node.call("watch", kind="file", params={"path": str(tmp_path / "flag")})
    node.down()
    with closing(sqlite3.connect(node.home / "node.db")) as db, db:
        db.execute(
            """UPDATE projects SET spec = json_set(spec, '$.colour', 1, '$.agents.dev.shade', 2,
                                                   '$.agents.box.docker.memory', 1)
               WHERE name = 'shop'"""
        )
        db.execute("UPDATE sentinels SET terms = json_set(terms, '$.hue', 1, '$.params.tint', 2)")

    node.up()
    assert "shop/box cannot run" in node.run("doctor", code=1).stdout
    node.run("send", "shop/box", "wait")
    assert node.run("ask", "shop/dev", "hello").stdout.strip() == "HELLO"
    (tmp_path / "flag").touch()
    eventually(lambda: node.call("watch.list", all=True)["items"][0]["state"] == "matched")
    box = next(each for each in node.call("agents")["items"] if "box" in each["address"])
    assert (box["status"], trace.exists()) == ("failed", False)
    assert box["why"].startswith("1 waiting; failed: Its stored settings cannot be used")
    assert "meshpost project add FILE" in node.run("doctor", code=None).stdout
    for key in ("'colour'", "'agents.dev.shade'", "'agents.box.docker'", "'hue'; 'params.tint'"):
        assert node.log.count(key) == 1, key

    file.write_text(json.dumps({"name": "shop", "agents": {"box": {"command": boxed["command"]}}}))
    node.run("project", "add", file)
    eventually(trace.exists)
