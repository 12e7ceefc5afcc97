"""Files at the command line, between two real nodes: what each side is shown, and `save`."""

import random
import re
import stat
from pathlib import Path

import pytest

from meshpost import AsyncClient, MeshpostError, NotFound, Refused
from tests.proxy import Proxy
from tests.system.harness import SHOUT, eventually, pair
from tests.system.terminal import terminal

POLICY = [
    {"to": "guarded", "attachments": True, "action": "hold"},
    {"to": "small", "largerThan": "1m", "action": "refuse"},
]


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    agents = {"shout": SHOUT, "guarded": {}, "small": {}}
    alpha = make_shared_node("alpha")
    beta = make_shared_node("beta", {"agents": agents, "policy": POLICY})
    pair(alpha, beta)
    return alpha, beta


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("kit/sub").mkdir(parents=True)
    Path("kit/sub/naïve \u202e.txt").write_text("text")
    Path("kit/run.sh").write_text("#!/bin/sh\n")
    Path("kit/run.sh").chmod(0o755)
    return tmp_path


@pytest.fixture
def got(nodes, new_agent, here):
    """An agent of beta, and the id of the message that brought it `kit`."""
    alpha, beta = nodes
    name = new_agent(beta)
    return name, alpha.client().send(f"{name}@beta", "The kit.", attach="kit", wait=30).id


def tree(folder):
    return sorted(str(each.relative_to(folder)) for each in Path(folder).rglob("*"))


def test_files_are_listed_as_text_and_saved_as_ordinary_files(nodes, new_agent, here):
    alpha, beta = nodes
    name = new_agent(beta)
    Path("kit/link").symlink_to("run.sh")
    sending = alpha.run("send", f"{name}@beta", "--attach", "kit", "--wait", "30s")
    assert "warning: Left out 1 link: 'kit/link'." in sending.stderr
    assert "stdin was not read" in sending.stderr
    assert "[kit/run.sh and 1 more, 14 bytes]" in beta.run("inbox", "--as", name).stdout
    shown = beta.run("recv", "--as", name).stdout
    assert "naïve \\u202e.txt" in shown and "\u202e" not in shown
    assert Path(re.search(r"2 files, 14 bytes, in (.*)", shown)[1], "kit/run.sh").is_file()

    paths = beta.json("save", sending.stdout.split()[0][-8:], "new/place", "--as", name)
    script, text = map(Path, paths)
    assert (script, text.read_text()) == (here / "new/place/kit/run.sh", "text")
    modes = [each.stat().st_mode & stat.S_IRWXU for each in (script, text)]
    assert (modes, text.stat().st_nlink, tree("new/place")[0]) == ([0o700, 0o600], 1, "kit")


def test_a_name_that_is_taken_stops_all_and_force_replaces_a_link(nodes, got):
    name, sent = got
    Path("out/kit/sub").mkdir(parents=True)
    Path("precious").write_text("mine")
    (taken := Path("out/kit/sub/naïve \u202e.txt")).symlink_to(Path("precious").absolute())
    before = tree("out")
    assert "--force" in nodes[1].run("save", sent, "out", "--as", name, code=1).stderr
    assert tree("out") == before
    nodes[1].run("save", sent, "out", "--force", "--as", name)
    assert (taken.read_text(), Path("precious").read_text()) == ("text", "mine")


def test_no_link_to_a_folder_is_followed(nodes, got):
    name, sent = got
    Path("out/kit").mkdir(parents=True)
    Path("elsewhere").mkdir()
    Path("out/kit/sub").symlink_to("../../elsewhere")
    with pytest.raises(Refused, match="is a link"):
        nodes[1].client(name).save(sent, "out", force=True)
    assert (tree("elsewhere"), tree("out/kit")) == ([], ["sub"])


async def test_a_copy_that_has_changed_saves_nothing(nodes, new_agent, here):
    alpha, name = nodes[0], new_agent(nodes[0])
    Path("z").write_text(name)
    async with AsyncClient(name, alpha.home) as client:
        sent = await client.send(name, "Mine.", attach=["kit", "z"])
        assert len(await client.save(sent.id, "first")) == 3
        [message] = await client.thread(sent.id)
        (copy := Path(message.attachments[-1].path)).chmod(0o644)
        copy.write_text(name.upper())
        with pytest.raises(MeshpostError, match="'z' has changed"):
            await client.save(sent.id, "second")
    assert tree("second") == []


def test_only_the_operator_reaches_held_files_and_nobody_those_of_others(nodes, got, new_agent):
    alpha, beta = nodes
    other = new_agent(beta)
    held = alpha.client().send("guarded@beta", "Look.", attach="kit", wait=30).id
    own = beta.client(other).send("guarded", "Look.", attach="kit").id
    for agent, sent in (("guarded", held), (other, got[1])):
        for method in (beta.client(agent).save, beta.client(agent).thread):
            with pytest.raises(NotFound, match="No message has the id"):
                method(sent)
    with pytest.raises(Refused, match="is held"):
        beta.client(other).save(own, "out")
    assert [file.path for file in beta.client(other).thread(own)[0].attachments] == [None, None]
    assert not Path("out").exists()
    assert "kit/run.sh" in beta.run("held", held).stdout
    assert len(beta.client().save(held, "out")) == 2
    beta.client().deny([held, own])
    assert "it was refused" in beta.run("save", held, "again", code=1).stderr
    plain = beta.client().send(other, "Only words.").id
    assert "has no files" in beta.run("save", plain, code=1).stderr


def test_a_thread_is_whole_over_pages_and_has_only_what_the_caller_may_see(nodes, new_agent):
    beta = nodes[1]
    one, two, three = (new_agent(beta) for _ in range(3))
    root = beta.client(one).send(two, "First.").id
    aside = beta.client(two).call("send.many", to=three, replyTo=root, bodies=["x"] * 600)["ids"]
    last = beta.client(two).reply(root, "Last.").id
    assert [each["id"] for each in beta.json("thread", last, "--as", one)] == [root, last]
    assert [each.id for each in beta.client().thread(root)] == [root, *aside, last]
    assert re.search(r"(?s)│ First\..*│ Last\.", beta.run("thread", root, "--as", one).stdout)


def test_raw_takes_one_body_exactly(nodes, new_agent, here):
    beta, body = nodes[1], "\ufeffé\r\n\x1b[0m\tno line end"
    name = new_agent(beta)
    beta.client().send(name, body, attach="kit")
    beta.client().send(name, "Next.")
    taken = beta.run("recv", "--raw", "--as", name, env={"PYTHONIOENCODING": "ascii"})
    assert taken.stdout == body and "2 files" in taken.stderr
    assert [each.body for each in beta.client(name).inbox()] == ["Next."]


@pytest.mark.parametrize(
    "words",
    [("send", "user", "--lines", "--attach", "kit"), ("recv", "--raw", "--json"), ("ask", "user")],
)
def test_options_that_do_not_go_together(nodes, here, words):
    assert "--help" in nodes[0].run(*words, code=2).stderr


def test_a_pattern_that_the_shell_made_several_paths_of_is_noticed(nodes, here):
    words = ["send", "user", "--attach", "kit/sub", "kit/run.sh"]
    assert "'kit/run.sh' is the BODY" in nodes[0].run(*words).stderr
    assert "--attach before each" in nodes[0].run(*words, "third", code=2).stderr
    assert "carry files" in nodes[0].run("at", "1h", "user", "x", "--attach", "kit", code=2).stderr


def test_done_attaches_by_the_runs_folder(nodes, new_agent, here):
    alpha, beta = nodes
    giver, worker = new_agent(alpha), new_agent(beta)
    alpha.client(giver).task(f"{worker}@beta", "Make it.", wait=30)
    [run] = beta.client(worker).tasks()
    assert "out/" in beta.run("done", "kit", "--attach", "kit", "--as", worker, code=2).stderr
    beta.run("done", run["runDir"], "--attach", "kit/run.sh", "--as", worker)
    [notice] = alpha.client(giver).receive(wait=30)
    assert [file.name for file in notice.attachments] == ["run.sh"]


def test_the_policy_is_explained_for_files_and_sizes(nodes):
    def action(*words):
        return nodes[1].json("policy", "explain", "user@alpha", *words)["action"]

    assert [action("guarded"), action("guarded", "--attachments")] == ["accept", "hold"]
    assert [action("small", "--size", "1m"), action("small", "--size", "2 MB")] == [
        "accept",
        "refuse",
    ]


def test_ask_on_a_terminal_sends_once(nodes, here):
    alpha, beta = nodes
    with terminal(alpha, "ask", "shout@beta", "once", "--attach", str(here / "kit")) as pane:
        pane.ends(0, "ONCE")
    assert [each["body"] for each in beta.call("search", query="once")["items"]] == ["ONCE", "once"]


@pytest.mark.slow
def test_a_slow_transfer_is_shown_until_it_has_left(make_node, tmp_path):
    (big := tmp_path / "big").write_bytes(random.Random(0).randbytes(8 << 20))
    beta = make_node("beta", up=False)
    with Proxy(beta.port, up=2_000_000) as proxy:
        beta.configure({"node": {"advertise": [f"127.0.0.1:{proxy.port}"]}})
        alpha = make_node("alpha", {"node": {"listen": "none"}})
        pair(beta.up(), alpha)
        with terminal(alpha, "send", "user@beta", "--attach", str(big)) as pane:
            pane.shows("% of 8 MiB", "KiB/s", "s left")
            pane.press("C-c")
            pane.ends(130, "The transfer goes on", "meshpost cancel")
        [row] = alpha.call("outbox")["items"]
        for words in (["outbox"], ["top"], ["trace", row["id"]]):
            assert re.search(r"\b[1-9]\d?% of 8 MiB", alpha.run(*words).stdout)
        behind = alpha.run("send", "user@beta", "Too.", "--attach", __file__)
        assert "queued" in behind.stdout and "this machine must be on" in behind.stderr
        assert f"waits behind the files of message {row['id']}" in behind.stderr

        big.write_bytes(random.Random(1).randbytes(1 << 20))
        with terminal(alpha, "send", "user@beta", "--attach", str(big)) as pane:
            pane.shows("% of 1 MiB")
            proxy.rates["up"] = None
            pane.ends(0, "have arrived", "delivered")
    eventually(lambda: len(beta.client().inbox()) == 3)
    assert "whether its files, 8 MiB, are wanted" in alpha.run("trace", row["id"]).stdout
