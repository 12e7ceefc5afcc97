"""Files for real agents: through the MCP tools, in the built-in model loop, and in a container."""

import json
import os
import re
import tempfile
from pathlib import Path

from node.agents.tools import Toolbox
from tests import images
from tests.files.samples import contents, write
from tests.model_server import Call, ModelServer
from tests.system.harness import eventually

QUIET = {"noEffectNudge": {"enabled": False}}
WORKER = """
import glob, json, os, subprocess
task = json.load(open(os.environ["MESHPOST_INPUT"]))["signals"][0]["payload"]
path, folder = task["attachments"][0]["path"], task["data"]["runDir"]

def sh(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True)

tries = [f"echo x >>{path}", f"chmod u+w {path}", f"rm -f {path}", "touch /run/meshpost-files/x"]
sh(f"tr a-z A-Z <{path} >{folder}/out/loud; echo more >/workspace/more")
facts = {
    "changed": [each for each in tries if not sh(each).returncode],
    "sees": [e for e in glob.glob("/run/meshpost-files/**", recursive=True) if os.path.isfile(e)],
    "path": path,
    "outside": sh(f"meshpost done {task['id']} --attach /etc/passwd").stderr,
}
json.dump(facts, open(f"{folder}/report.md", "w"))
sh(f"meshpost done {task['id']} --attach more")
"""


def paths_in(text):
    return re.findall(r"^- (/.*) \(.*\)$", text, re.MULTILINE)


async def test_the_tools_attach_from_the_working_folder_and_show_paths(
    make_node, tmp_path, monkeypatch
):
    node = make_node("alpha", {"agents": {"pm": {}, "dev": {}}})
    monkeypatch.chdir(Path(write(tmp_path / "work/tree/a b")).parents[1])
    Path("tree/link").symlink_to("/etc/passwd")
    async with Toolbox("pm", node.home) as pm, Toolbox("dev", node.home) as dev:
        for path in ("/etc/passwd", "tree/link", str(node.home / "node.yaml")):
            refused = await pm.call("send", {"to": "dev", "body": "Here.", "attach": [path]})
            assert (refused.is_error, "can attach only" in refused.text) == (True, True)
        given = await pm.call("task", {"to": "dev", "body": "Sort it.", "attach": "tree"})
        assert "Left out 1 link: 'tree/link'" in given.text
        task = await dev.call("receive", {})
        task_id = task.parts[0].id
        await task.handed_over()
        [path] = paths_in(task.text)
        assert Path(path).read_bytes() == Path("tree/a b").read_bytes()
        await dev.call("send", {"reply_to": task_id, "body": "This one?", "attach": [path]})
        with tempfile.NamedTemporaryFile() as scratch:
            done = await dev.call("done", {"run": task_id, "attach": [scratch.name, "tree"]})
        assert (done.is_error, "Left out 1 link" in done.text) == (False, True)
        again = (await dev.call("thread", {"id": task_id})).text
        assert (path in paths_in(again), "This one?" in again) == (True, True), again
    got = [list(contents(each)) for each in node.json("inbox", "--as", "pm")]
    assert got == [[Path(scratch.name).name, "tree/a b"], ["a b"]]


async def test_thread_shows_the_latest_that_fit_and_a_model_as_user_nothing_held(make_node):
    rules = [{"from": "spy@alpha", "action": "hold"}]
    node = make_node("alpha", {"agents": {"pm": {}}, "policy": rules})
    first = node.client().send("pm", "First.")
    for number in range(12):
        node.client("pm").reply(first.id, f"Part {number}. " + "é" * 3_000)
    held = node.client("spy").send("user", "Held.")
    async with Toolbox(None, node.home) as user:
        text = (await user.call("thread", {"id": first.id})).text
        assert ("Part 11." in text, "First." in text, "of 13." in text) == (True, False, True)
        assert len(text.encode()) < 8_000
        assert "You have no message" in (await user.call("thread", {"id": held.id})).text


def test_a_model_on_the_host_reads_its_own_attachments_and_nothing_else(make_node, tmp_path):
    (notes := tmp_path / "notes").write_text("The word is heron.")
    with ModelServer() as model:
        spec = {"model": {"name": "openai:small", "baseUrl": f"{model.url}/v1"}, "reply": "stdout"}
        node = make_node("alpha", {"agents": {"ada": spec}, "scheduler": QUIET}, up=False)
        node.env = {"OPENAI_API_KEY": "placeholder"}
        model.will(
            Call("read_attachment", path=str(notes)),
            lambda request: Call("read_attachment", path=paths_in(request.text)[0]),
            "Read.",
        )
        assert node.up().client().ask("ada", "Read it.", attach=[notes], wait=90).body == "Read."
        assert ["heron" in each.text for each in model.requests] == [False, False, True]


@images.MAY_BUILD
def test_a_container_reads_only_its_own_files_changes_none_and_sends_a_result(make_node, tmp_path):
    docker = {"image": images.meshpost_image(), "network": "none"}
    agents = {
        name: {"command": ["python3", "-c", WORKER], "docker": docker | {"user": user}}
        for name, user in (("admin", "0:0"), ("stranger", "4711:4711"))
    }
    rules = [{"from": "spy@alpha", "action": "hold"}]
    node = make_node("alpha", {"agents": agents, "scheduler": QUIET, "policy": rules}, up=False)
    before = os.umask(0o077)
    try:
        node.up()
    finally:
        os.umask(before)
    for name in agents:
        assert node.client("spy").send(name, "", attach=[write(tmp_path / "x")]).state == "held"
        node.json("held")
        (brief := tmp_path / name / "deep/brief").parent.mkdir(parents=True)
        brief.write_text(f"for {name}")
        node.client().task(name, "Shout it.", attach=[tmp_path / name])
        [notice] = node.json("recv", "--wait", "60")
        assert contents(notice) == {"more": b"more\n", "loud": f"FOR {name.upper()}".encode()}
        facts = json.loads(notice["body"].splitlines()[-1])
        assert (facts["changed"], facts["sees"]) == ([], [facts["path"]])
        assert "can attach only its own folders" in facts["outside"]


def test_a_result_comes_once_and_whole_though_the_node_is_killed_as_it_copies(make_node):
    node = make_node("alpha", {"agents": {"dev": {}}})
    node.client().task("dev", "Build it.")
    [task] = node.json("recv", "--as", "dev")
    folder = Path(task["data"]["runDir"])
    made = {
        f"{n}.bin": Path(write(folder / f"out/{n}.bin", 50_000)).read_bytes() for n in range(600)
    }
    (folder / "DONE").write_text('{"status": "blocked"}')
    eventually((node.home / "files/scratch").exists)
    node.kill()
    [notice] = node.up().json("recv", "--wait", "60")
    assert (notice["data"]["status"], contents(notice) == made) == ("blocked", True)
    assert (node.json("inbox"), node.json("tasks")) == ([], [])
