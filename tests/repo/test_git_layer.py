"""A commit's way from the giver's repository to a checkout, and a branch's way back."""

import os
import shutil

import pytest

from meshpost.errors import BadInput
from meshpost.units import KIB, MIB
from node.mail.tasks.repo import checkout, objects
from node.mail.tasks.repo.git import Git, GitFailed, NoGit
from node.mail.tasks.repo.objects import Conflict, Lacking, ObjectStore
from node.mail.tasks.repo.source import Source
from scheduler.sentinels.paths import WatchedPath
from tests.repo.repositories import add_programs, commit, git, repository, state_of, write

pytestmark = pytest.mark.slow
BRANCH = "meshpost/one"


class Trip:
    """Both nodes' steps, with nothing between them."""

    def __init__(self, root, confined=False):
        self.root, self.repo, self.confined = root, root / "own/my repo", confined
        (root / "scratch").mkdir()
        self.git = Git(root / "scratch", root / "scratch", 100 * MIB)
        self.results = []

    async def source(self, folder=None):
        folder = folder or self.repo
        limit = self.root / "own" if self.confined else None
        return await Source.find(self.git, WatchedPath(str(folder), folder, limit))

    async def give(self, ref=None):
        source = await self.source()
        self.base = await source.resolve(ref)
        self.given = await ObjectStore.open(self.git, self.root / "given", self.base)
        self.taken = await ObjectStore.open(self.git, self.root / "taken", self.base)
        await source.copy_to(self.given, self.base)
        return await source.left_behind(self.given, self.base)

    async def start(self, name="run", had=()):
        await self.taken.take_bundle(await self.given.bundle(self.base, had), self.base)
        (self.root / name).mkdir()
        self.run = WatchedPath(name, self.root / name, self.root)
        made = await checkout.make(self.taken, self.base, BRANCH, "dev@beta", 100 * MIB)
        checkout.hand_over(made, self.run)
        return self.root / name / "worktree"

    async def finish(self, earlier=None):
        work = await checkout.collect(self.taken, self.run, self.base, earlier, "dev@beta", "Rest")
        await self.given.take_bundle(await self.taken.bundle(work.commit, [self.base]), work.commit)
        source = await self.source()
        self.branch = await source.add_branch(
            self.given, BRANCH, work.commit, self.base, self.results
        )
        self.results.append(work.commit)
        return work


@pytest.fixture
def trip(tmp_path):
    made = Trip(tmp_path)
    repository(made.repo)
    return made


@pytest.mark.parametrize("confined", [False, True])
@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
async def test_commits_and_uncommitted_work_come_back_and_nothing_else_changes(
    tmp_path, confined, hashes
):
    trip = Trip(tmp_path, confined)
    files = {"a.py": "a\n", "gone": "x\n", "dir": "a file\n", ".gitignore": "*.log\n"}
    repository(trip.repo, files, f"--object-format={hashes}")
    before = state_of(trip.repo)
    assert await trip.give() == []
    tree = await trip.start()
    assert git(tree, "status", "--short", "--branch") == f"## {BRANCH}"

    commit(tree, {"a.py": "b\n"}, "Port", anonymous=True)
    (tree / "gone").unlink()
    (tree / "dir").unlink()
    write(tree, {"dir/né w\n.sh": "#!/bin/sh\n", "build.log": "ignored"})
    (tree / "dir/né w\n.sh").chmod(0o755)
    (tree / "link").symlink_to("../elsewhere")
    untouched = state_of(tree)
    work = await trip.finish()

    assert (state_of(trip.repo), state_of(tree), work.warnings) == (before, untouched, [])
    log = git(trip.repo, "log", "--format=%s, %an", BRANCH).splitlines()
    assert log == ["Rest, dev@beta", "Port, dev@beta", "Start, Ann"]
    git(trip.repo, "fsck", "--strict")
    git(trip.repo, "merge", BRANCH)
    assert git(trip.repo, "ls-files", "-z").split("\0")[:-1] == [
        *(".gitignore", "a.py", "dir/né w\n.sh", "link")
    ]
    assert os.access(trip.repo / "dir/né w\n.sh", os.X_OK) and (trip.repo / "link").is_symlink()
    changes = await trip.given.changes(trip.base, work.commit)
    assert changes.files == 5 and " a.py " in changes.stat
    assert "-a\n+b\n" in (await trip.given.patch(trip.base, work.commit)).read_text()


async def test_no_change_makes_no_commit(trip):
    await trip.give()
    await trip.start()
    assert (await trip.finish()).commit == trip.base
    assert await trip.given.changes(trip.base, trip.base) == (0, "")


async def test_a_commit_that_the_worker_dropped_is_undone_by_the_merge(trip):
    commit(trip.repo, {"mistake": "1"})
    await trip.give()
    git(await trip.start(), "reset", "--hard", "HEAD~")
    await trip.finish()
    git(trip.repo, "merge", BRANCH)
    assert not (trip.repo / "mistake").exists()


async def test_a_task_survives_the_loss_of_its_commit_from_the_repository(trip):
    commit(trip.repo, {"draft": "1"})
    await trip.give()
    git(trip.repo, "reset", "--hard", "HEAD~")
    git(trip.repo, "reflog", "expire", "--expire=now", "--all")
    git(trip.repo, "gc", "--prune=now")
    write(await trip.start(), {"draft": "2"})
    await trip.finish()
    git(trip.repo, "fsck", "--strict")
    assert git(trip.repo, "show", f"{BRANCH}~:draft") == "1"


async def test_a_bundle_has_only_what_is_lacking_and_says_when_that_was_wrong(trip):
    first = commit(trip.repo, {"large": os.urandom(200 * KIB)})
    await trip.give()
    full = await trip.given.bundle(first, [])
    assert full.read_bytes() == (await trip.given.bundle(first, [])).read_bytes()
    assert await trip.given.bundle(first, [first]) is None
    second = commit(trip.repo, {"small": "1"})
    await trip.give()
    small = await trip.given.bundle(second, [first])
    assert small.stat().st_size < KIB
    assert git(trip.repo, "bundle", "list-heads", str(small)).startswith(second)
    for bundle in (small, None):
        with pytest.raises(Lacking):
            await trip.taken.take_bundle(bundle, second)
    await trip.taken.take_bundle(full, first)
    await trip.taken.take_bundle(small, second)
    assert await trip.taken.has(second)


@pytest.mark.parametrize("keep", [0, 10, 150, -30])
async def test_a_bundle_that_was_cut_short_leaves_nothing(trip, keep):
    await trip.give()
    bundle = await trip.given.bundle(trip.base, [])
    bundle.write_bytes(bundle.read_bytes()[:keep])
    with pytest.raises(GitFailed):
        await trip.taken.take_bundle(bundle, trip.base)
    assert list((trip.taken.path / "objects/pack").iterdir()) == []


async def test_objects_are_checked_but_an_old_fault_of_form_passes(trip):
    tree = git(trip.repo, "rev-parse", "HEAD^{tree}")
    person = "Ann <ann@example.org> 1313584730 +051800"
    text = f"tree {tree}\nauthor {person}\ncommitter {person}\n\nOld\n"
    words = "hash-object", "-w", "--literally", "--stdin", "-t", "commit"
    await trip.give(git(trip.repo, *words, stdin=text.encode()))

    wrong = git(trip.repo, "mktree", stdin=f"040000 tree {tree}\t.git\n".encode())
    git(trip.repo, "branch", "wrong", git(trip.repo, "commit-tree", wrong, "-m", "Wrong"))
    git(trip.repo, "bundle", "create", "../wrong.bundle", "wrong")
    tip = git(trip.repo, "rev-parse", "wrong")
    with pytest.raises(GitFailed, match="hasDotgit"):
        await trip.taken.take_bundle(trip.repo.parent / "wrong.bundle", tip)
    assert not await trip.taken.has(tip)


async def test_no_program_of_a_checkout_or_of_a_confined_agents_repository_runs(tmp_path):
    trip, marker = Trip(tmp_path, confined=True), tmp_path / "ran"
    repository(trip.repo, {".gitattributes": "* filter=own\n", "a": "1"})
    add_programs(trip.repo, marker)
    write(trip.repo, {"a": "2"})
    assert "dirty" in (await trip.give())[0]
    tree = await trip.start()
    add_programs(repository(tree / "vendor"), marker)
    add_programs(tree, marker)
    write(tree, {"a": "3"})
    assert "'vendor/'" in (await trip.finish()).warnings[0]
    assert not marker.exists()
    git(tree, "add", "a")
    assert marker.exists()


async def test_a_confined_agent_cannot_borrow_objects_from_outside(tmp_path):
    trip = Trip(tmp_path, confined=True)
    outside = repository(tmp_path / "outside")
    git(tmp_path, "clone", "--shared", str(outside), str(trip.repo))
    with pytest.raises(BadInput):
        await trip.give()
    git(outside, "worktree", "add", str(tmp_path / "own/linked"))
    with pytest.raises(GitFailed, match="leads elsewhere"):
        await trip.source(tmp_path / "own/linked")


async def test_a_folder_that_became_a_link_comes_back_as_the_link(trip):
    commit(trip.repo, {"docs/a": "inside"})
    await trip.give()
    tree = await trip.start()
    write(trip.root, {"outside/a": "outside"})
    shutil.rmtree(tree / "docs")
    (tree / "docs").symlink_to(trip.root / "outside")
    await trip.finish()
    assert git(trip.repo, "ls-tree", BRANCH, "docs").startswith("120000")


async def test_a_second_result_builds_on_the_first_and_moves_only_an_untouched_branch(trip):
    await trip.give()
    tree = await trip.start()
    write(tree, {"a": "1"})
    first = await trip.finish()
    commit(tree, {"a": "2"})
    second = await trip.finish(first.commit)
    assert trip.branch == BRANCH
    git(trip.repo, "merge-base", "--is-ancestor", first.commit, BRANCH)
    assert (await trip.finish(second.commit)).commit == second.commit

    git(trip.repo, "checkout", BRANCH)
    write(tree, {"a": "3"})
    await trip.finish(second.commit)
    assert (trip.branch, git(trip.repo, "rev-parse", BRANCH)) == (f"{BRANCH}-2", second.commit)

    own = commit(trip.repo, {"own": "1"})
    git(trip.repo, "checkout", "main")
    write(tree, {"a": "4"})
    await trip.finish(second.commit)
    assert (trip.branch, git(trip.repo, "rev-parse", BRANCH)) == (f"{BRANCH}-2", own)


async def test_a_branch_named_meshpost_is_left_alone(trip):
    git(trip.repo, "branch", "meshpost")
    await trip.give()
    await trip.start()
    await trip.finish()
    assert trip.branch == "meshpost-one"


async def test_files_come_back_when_the_worker_removed_its_git_folder(trip):
    await trip.give()
    tree = await trip.start()
    shutil.rmtree(tree / ".git")
    write(tree, {"parser.py": "new\n"})
    await trip.finish()
    assert git(trip.repo, "show", f"{BRANCH}:parser.py") == "new"


async def test_results_are_merged_and_a_conflict_names_its_files(trip, monkeypatch):
    monkeypatch.setattr(objects, "MAX_PACKS", 2)
    await trip.give()
    for name, files in (("x", {"a": "1"}), ("y", {"b": "1"}), ("z", {"a": "2"})):
        write(await trip.start(name), files)
        await trip.finish()
    x, y, z = trip.results
    assert await trip.given.merge([trip.base, x, x], "lead@alpha", "Join") == x
    merged = await trip.given.merge([x, y], "lead@alpha", "Join")
    assert (await trip.given.changes(trip.base, merged)).files == 2
    with pytest.raises(Conflict, match="in 'a'"):
        await trip.given.merge([x, y, z], "lead@alpha", "Join")


async def test_what_will_not_travel_is_said_and_a_submodule_is_kept(trip):
    repository(trip.repo / "lib/sub")
    commit(trip.repo, {"art/.gitattributes": "*.psd filter=lfs -text\n"})
    write(trip.repo, {"parser.py": "edited", "new": ""})
    dirty, modules, lfs = await trip.give()
    assert "2 files" in dirty and "1 submodule" in modules and "LFS" in lfs
    await trip.start()
    assert (await trip.finish()).commit == trip.base


async def test_a_subfolder_a_linked_tree_and_a_bare_clone_all_name_a_repository(trip):
    head = commit(trip.repo, {"src/a": "1"})
    git(trip.repo, "tag", "-a", "v1", "-m", "One")
    git(trip.repo, "worktree", "add", str(trip.root / "linked"))
    git(trip.root, "clone", "--bare", str(trip.repo), "bare.git")
    found = [await trip.source(trip.root / each) for each in ("own/my repo/src", "linked")]
    assert found[0].identity == found[1].identity and found[0].top.path == trip.repo
    for source in (*found, await trip.source(trip.root / "bare.git")):
        assert [await source.resolve(ref) for ref in (None, "v1", ":/Change")] == [head] * 3


async def test_bad_input_is_named(trip, monkeypatch):
    for ref in ("nope", "--all", "HEAD:parser.py", "HEAD..HEAD", "^HEAD", "a\0b", "0" * 40):
        with pytest.raises(BadInput, match="names no commit"):
            await trip.give(ref)
    git(trip.root, "init", "empty")
    with pytest.raises(BadInput, match="no commit yet"):
        await (await trip.source(trip.root / "empty")).resolve(None)
    git(trip.root, "clone", "--depth=1", trip.repo.as_uri(), "shallow")
    with pytest.raises(BadInput, match="--unshallow"):
        await (await trip.source(trip.root / "shallow")).resolve(None)
    with pytest.raises(GitFailed, match="not a git repository"):
        await trip.source(trip.root / "own")
    with pytest.raises(GitFailed, match="no such folder"):
        await trip.source(trip.root / "nowhere")
    monkeypatch.setenv("PATH", str(trip.root))
    with pytest.raises(NoGit):
        await trip.source()


async def test_size_and_time_have_limits(trip):
    commit(trip.repo, {"large": os.urandom(2 * MIB)})
    trip.git = trip.git._replace(max_size=MIB)
    with pytest.raises(GitFailed, match="larger than 1 MiB"):
        await trip.give()
    with pytest.raises(GitFailed, match="took more than"):
        await trip.git._replace(seconds=0).ask("version")
    trip.git = trip.git._replace(max_size=10 * MIB)
    await trip.give()
    with pytest.raises(GitFailed, match="room for 1 MiB"):
        await checkout.make(trip.given, trip.base, "b", "dev", MIB)
