"""Where `--auto` is written so that it reaches worktrees, and what it leaves when it goes."""

import json

import pytest

from meshpost.errors import BadInput
from node.agents.connect.reach import Edit
from node.agents.connect.settings import Identity
from node.agents.connect.settings_file import staged
from node.agents.connect.survey import survey
from node.agents.hooks import checkout
from node.agents.hooks.dialects import AUTO
from node.agents.hooks.nearest import belongs_to_another
from tests.node.test_connect import CLIENTS, PM, files, user

__all__ = ["user"]

EACH = Identity(AUTO, PM.home)


def repository(folder):
    """A main checkout and a worktree, as git lays them out."""
    main, tree = folder / "main", folder / "tree"
    (own := main / ".git/worktrees/tree").mkdir(parents=True)
    (own / "commondir").write_text("../..\n")
    (own / "HEAD").write_text("ref: refs/heads/fix/it\n")
    (main / ".git/HEAD").write_text("0123abcd" * 5)
    (tree / "sub").mkdir(parents=True)
    (tree / ".git").write_text("gitdir: ../main/.git/worktrees/tree\n")
    return main, tree


def connect(client, folder, identity=EACH):
    (edit := Edit(client, folder)).connect(identity, False)
    with staged(changed := edit.changed()):
        return changed


def disconnect(client, folder):
    was = (edit := Edit(client, folder)).disconnect(None)
    with staged(edit.changed()):
        return was


def connected(folder):
    return [each.agent for each in survey(folder)]


def test_a_branch_and_a_repository_are_read_from_any_folder(tmp_path, user):
    main, tree = repository(tmp_path)
    (user / ".git").mkdir()
    folders = [str(each) for each in (tree / "sub", main, tmp_path, user / "notes")]
    assert list(map(checkout.branch, folders)) == ["fix/it", None, None, None]
    assert list(map(checkout.repository, folders)) == [str(main), str(main), None, None]


@pytest.mark.parametrize("client", CLIENTS)
def test_it_holds_for_one_repository_and_goes_without_a_trace(client, tmp_path, user):
    (main, tree), (other, _) = repository(tmp_path / "a"), repository(tmp_path / "b")
    before = files(tmp_path)
    connect(client, tree / "sub")
    assert connect(client, main) == []
    assert (connected(main), connected(tree), connected(other)) == ([AUTO], [AUTO], [])
    connect(client, other)
    assert disconnect(client, tree).agent == AUTO and disconnect(client, tree) is None
    assert (connected(main), connected(other)) == ([], [AUTO])
    disconnect(client, other)
    assert files(tmp_path) == before and files(user) == {}


@pytest.mark.parametrize("client", CLIENTS)
def test_outside_git_it_is_for_the_folder(client, tmp_path, user):
    connect(client, tmp_path)
    assert connected(tmp_path) == [AUTO] and files(user) == {}


def test_for_claude_it_replaces_a_named_agent_and_the_reverse(tmp_path, user):
    main, _ = repository(tmp_path)
    (user / ".claude.json").write_text(theirs := json.dumps({"projects": {str(main): {"a": 1}}}))
    connect("claude", main, PM)
    connect("claude", main)
    assert survey(main) == [("claude", main, AUTO, PM.home, [])]
    assert not (main / ".mcp.json").exists()
    connect("claude", main, PM)
    assert survey(main) == [("claude", main, "pm", PM.home, [])]
    assert (user / ".claude.json").read_text() == theirs


def test_it_does_not_take_the_place_of_a_connection_for_all_folders(tmp_path):
    main, _ = repository(tmp_path)
    connect("codex", None, PM)
    with pytest.raises(BadInput, match="connect it as pm"):
        connect("codex", main)
    connect("codex", None)
    assert connect("codex", main) == [] and disconnect("codex", main) is None


def test_in_a_worktree_one_of_the_hooks_that_claude_runs_counts(tmp_path):
    main, tree = repository(tmp_path)

    def counting():
        event = {"cwd": str(tree / "sub")}
        return [each for each in (AUTO, "pm") if not belongs_to_another("claude", event, each)]

    connect("claude", main)
    assert counting() == [AUTO]
    connect("claude", tree, PM)
    assert counting() == ["pm"]
    assert disconnect("claude", tree).agent == "pm" and counting() == [AUTO]
