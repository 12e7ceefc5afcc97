"""A git sentinel fires on a new commit, and not on a move to an old one."""

import shutil

import pytest

from meshpost.errors import BadInput
from scheduler.sentinels.probe import ProbeFailed
from tests.scheduler.probing import Git, armed


@pytest.fixture
def git(tmp_path):
    return Git(tmp_path / "repo")


async def test_a_new_commit_on_the_ref_counts_though_refs_are_packed(git):
    first = git.commit("First")
    probe = await armed("git", git.path, repo=".", ref="main")
    git("switch", "-c", "other")
    git.commit("Elsewhere")
    assert await probe.look() is None
    assert first[:12] in probe.seen
    git("switch", "main")
    second = git.commit("Second")
    git("pack-refs", "--all")
    facts = (await probe.look()).facts
    assert (facts["commit"], facts["previous"], facts["subject"]) == (second, first, "Second")


@pytest.mark.slow
async def test_a_rewind_or_a_checkout_is_not_new_but_a_fast_forward_is(git):
    first, second = git.commit("First"), git.commit("Second")
    git("switch", "-c", "ahead")
    third = git.commit("Third")
    git("switch", "main")
    probe = await armed("git", git.path, repo=".")
    moves = [("reset", first), ("reset", second), ("switch", "ahead"), ("switch", "main")]
    for move in moves:
        git(*move)
        assert await probe.look() is None, move
    git("merge", "--ff-only", "ahead")
    assert (await probe.look()).facts["commit"] == third


async def test_an_unborn_branch_fires_on_its_first_commit(git):
    head = await armed("git", git.path, repo=".")
    assert await head.look() is None
    git.commit("First")
    assert (await head.look()).facts["previous"] is None
    later = await armed("git", git.path, repo=".", ref="later")
    assert "no later yet" in later.warnings[0]
    git("switch", "-c", "later")
    assert await later.look() is None
    assert git.commit("Second") == (await later.look()).facts["commit"]


async def test_a_worktree_has_a_head_of_its_own(git, tmp_path):
    git.commit("First")
    git("worktree", "add", tmp_path / "tree")
    probe = await armed("git", tmp_path, repo="tree")
    git.commit("In the main tree")
    assert await probe.look() is None
    assert Git(tmp_path / "tree", init=False).commit("Here") == (await probe.look()).facts["commit"]


async def test_what_is_no_repository_or_no_ref_is_refused(git):
    for ref in ("--all", "a..b", "main~1", "a b", git.commit("First")):
        with pytest.raises(BadInput, match="not the name of a ref"):
            await armed("git", git.path, repo=".", ref=ref)
    probe = await armed("git", git.path, repo=".")
    shutil.rmtree(git.path)
    with pytest.raises(ProbeFailed, match="cannot read"):
        await probe.look()
    with pytest.raises(BadInput, match="git repository"):
        await armed("git", git.path, repo=".")
