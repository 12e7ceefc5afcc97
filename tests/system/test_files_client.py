"""Files from Python: what the clients send, refuse and return."""

import hashlib
from pathlib import Path

import pytest

from meshpost import AsyncClient, BadInput, MeshpostWarning, Refused
from meshpost.client import mail, steps
from meshpost.client.steps import ConnectionLost, Pause
from tests.system.harness import SHOUT


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha", {"agents": {"shout": SHOUT}})


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("plots").mkdir()
    Path("plots/a b.txt").write_text("one")
    Path("plots/link").symlink_to("a b.txt")
    return tmp_path


@pytest.mark.parametrize("attach", ["plots", Path("plots"), ["plots"], (Path("plots"),)])
@pytest.mark.parametrize("wait", [None, 5])
def test_paths_are_taken_from_the_callers_folder(alpha, new_agent, folder, attach, wait):
    name = new_agent(alpha)
    sent = alpha.client().send(name, "See.", attach=attach, wait=wait)
    assert sent.warnings == ["Left out 1 link: 'plots/link'."]
    [message] = alpha.client(name).receive()
    [file] = message.attachments
    assert (file.name, file.size) == (file["name"], file["size"]) == ("plots/a b.txt", 3)
    assert file.sha256 == hashlib.sha256(Path(file.path).read_bytes()).hexdigest()


async def test_reply_task_and_ask_attach_too(alpha, new_agent, folder):
    name = new_agent(alpha)
    question = alpha.client(name).send("user", "Well?")
    async with AsyncClient(home=alpha.home) as client:
        await client.reply(question.id, "Here.", attach=["plots/a b.txt"])
        await client.task(name, "Look.", attach=["plots/a b.txt"])
        with pytest.warns(MeshpostWarning, match="Left out 1 link"):
            assert (await client.ask("shout", "hi", attach=["plots"])).body == "HI"
    names = [[file.name for file in each.attachments] for each in alpha.client(name).receive()]
    assert names == [["a b.txt"], ["a b.txt"]]


@pytest.mark.parametrize("attach", [[3], 3, [""], "", ["\udcff"], ["missing"], [None]])
def test_what_is_no_path_sends_nothing(alpha, new_agent, folder, attach):
    name = new_agent(alpha)
    with pytest.raises(BadInput):
        alpha.client().send(name, "See.", attach=attach)
    assert alpha.client(name).inbox() == []


def test_a_node_of_the_first_release_is_not_given_the_text_alone():
    sending = mail.send({"key": None}, ["plots"], None, None)
    assert next(sending).op == "status"
    with pytest.raises(Refused, match="old is too old for this: it lacks files"):
        sending.send({"node": "old"})


def test_a_copy_has_no_deadline_and_is_repeated_under_one_key():
    sending = mail.send({"key": None}, ["plots"], 60, None)
    next(sending)
    first = sending.send({"node": "new", "features": ["files"]})
    assert first.timeout > 86_400 and first.args["key"]
    assert isinstance(sending.throw(ConnectionLost("It went away.")), Pause)
    assert next(sending) == first
    waiting = sending.send({"id": "1", "to": "a@b", "state": "queued"})
    assert waiting.args["key"] == first.args["key"]
    assert waiting.timeout <= 60 + steps.ANSWER_MARGIN
