"""Tasks with --repo, on real nodes and with real git. The test itself is the worker."""

import os
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from meshpost.errors import MeshpostError, Refused
from meshpost.units import KIB
from tests import images
from tests.repo.repositories import add_programs, commit, git, repository, state_of, write
from tests.system.harness import TIMEOUT, eventually, pair

IN_CHECKOUT = r"""set -e; cd "$(sed -n 's/.*checked out in \(.*\), on a branch.*/\1/p')" """
FINISH = """echo '{"status": "done"}' >../DONE.tmp; mv ../DONE.tmp ../DONE"""


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    alpha, beta = make_shared_node("alpha"), make_shared_node("beta")
    pair(alpha, beta)
    return alpha, beta


@pytest.fixture
def repo(tmp_path):
    return repository(tmp_path / "my repo")


class Team:
    def __init__(self, alpha, beta, new_agent):
        self.alpha, self.beta = alpha, beta
        self.lead_name, self.dev_name = new_agent(alpha, "lead"), new_agent(beta, "dev")
        self.dev = f"{self.dev_name}@{beta.name}"

    def as_lead(self, op, /, **args):
        with self.alpha.client(self.lead_name) as lead:
            return lead.call(op, **args)

    def give(self, repo=None, **more):
        code = {"repo": str(repo)} if repo else {}
        return self.as_lead("task", to=self.dev, body="Port the parser", **code, **more)["id"]

    def take(self):
        """The worker's next task, and its checkout."""
        task = next_mail(self.beta, self.dev_name)
        return task, Path(task.data["worktree"])

    def finish(self, task, **how):
        self.beta.call("done", run=task.data["run"], **how)

    def do(self, files, **how):
        task, tree = self.take()
        write(tree, files)
        self.finish(task, **how)
        return self.notice()

    def notice(self):
        return next_mail(self.alpha, self.lead_name)

    def state(self, task_id):
        return self.alpha.call("tasks.show", id=task_id)["state"]


def next_mail(node, agent):
    with node.client(agent) as client:
        [message] = client.receive(wait=TIMEOUT, limit=1)
        client.ack(message.id)
    return message


@pytest.fixture
def team(nodes, new_agent):
    return Team(*nodes, new_agent)


@pytest.fixture
def own_team(make_node, new_agent):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    return Team(alpha, beta, new_agent)


def bundles_on(node):
    blobs = (node.home / "files/blobs").glob("*")
    return {each for each in blobs if each.read_bytes().startswith(b"# v2 git bundle")}


def stores_on(node):
    return list((node.home / "files/repos").glob("*"))


def test_work_comes_back_as_a_branch_and_nothing_else_changes(team, repo, tmp_path):
    write(repo, {"notes.txt": "Not committed."})
    add_programs(repo, marker := tmp_path / "ran")
    for own in ("filter.own.clean", "filter.own.smudge"):  # `git status` needs a user's own.
        git(repo, "config", "--unset", own)
    before = state_of(repo)
    words = "task", team.dev, "Port the parser", "--repo", ".", "--attach", "notes.txt"
    given = team.alpha.run(*words, "--as", team.lead_name, cwd=repo)
    assert "uncommitted changes to 1 file will not travel" in given.stderr
    task_id = given.stdout.split()[0]

    task, tree = team.take()
    assert str(tree) in task.body and [each.name for each in task.attachments] == ["notes.txt"]
    commit(tree, {"parser.py": "new\n"}, "Port", anonymous=True)
    write(tree, {"tests/new.py": "1\n", "README": "1\n", "build.log": "", "../out/result": "1"})
    add_programs(tree, marker)
    team.finish(task, report="All green.")

    notice, branch = team.notice(), f"meshpost/{task_id}"
    assert (notice.data["branch"], notice.reply_to, team.state(task_id)) == (
        branch,
        task_id,
        "done",
    )
    headline, *details = notice.body.splitlines()
    assert headline.startswith("Done: Port the parser (")
    assert headline.endswith(f", {team.dev}, 3 files changed)")
    assert " parser.py    | 2 +-" in details and notice.body.endswith("\n\nAll green.")
    files = {each.name: Path(each.path).read_text() for each in notice.attachments}
    assert files.keys() == {"result", "meshpost.patch"} and "+new" in files["meshpost.patch"]
    assert state_of(repo) == before and not marker.exists()
    git(repo, "merge", branch)
    assert (repo / "tests/new.py").exists() and not (repo / "build.log").exists()


def test_a_task_on_one_node_that_changes_nothing_says_so(nodes, new_agent, repo):
    team = Team(nodes[0], nodes[0], new_agent)
    old = git(repo, "rev-parse", "HEAD")
    commit(repo, {"later": "1"})
    team.give(repo, ref="HEAD~")
    notice = team.do({})
    assert ", no changes)\n" in notice.body and "No file was changed." in notice.body
    assert (git(repo, "rev-parse", notice.data["branch"]), notice.attachments) == (old, [])


def test_only_what_is_lacking_travels_and_all_of_it_again_if_that_was_wrong(own_team, repo):
    team = own_team
    commit(repo, {"large": os.urandom(300 * KIB)})
    team.give(repo)
    git(repo, "merge", team.do({"a": "1"}).data["branch"])
    commit(repo, {"b": "1"})
    earlier = bundles_on(team.beta)
    team.give(repo)
    task, tree = team.take()
    [second] = bundles_on(team.beta) - earlier
    assert second.stat().st_size < KIB and (tree / "large").exists() and (tree / "b").exists()

    for node in (team.alpha, team.beta):  # As after a restore, in the middle of a task.
        shutil.rmtree(*stores_on(node))
    write(tree, {"c": "1"})
    team.finish(task)
    assert team.notice().data["filesChanged"] == 1

    for lost in bundles_on(team.beta):
        lost.unlink()
    shutil.rmtree(*stores_on(team.beta))
    task_id = team.give(repo)
    assert team.do({"d": "1"}).data["branch"] == f"meshpost/{task_id}"


def test_an_urgent_task_builds_on_the_bundle_of_one_that_it_passes(team, repo):
    team.give()
    plain = next_mail(team.beta, team.dev_name)
    commit(repo, {"large": os.urandom(100 * KIB)})
    routine = team.give(repo, queue=True)
    eventually(lambda: team.as_lead("tasks.show", id=routine)["delivery"] == "delivered")
    commit(repo, {"small": "1"})
    earlier = bundles_on(team.beta)
    urgent = team.give(repo, queue=True, priority="P2")
    eventually(lambda: team.as_lead("tasks.show", id=urgent)["delivery"] == "delivered")
    team.finish(plain)
    task, tree = team.take()
    assert task.data["task"] == urgent and (tree / "large").exists()
    [bundle] = bundles_on(team.beta) - earlier
    assert bundle.stat().st_size < KIB


def test_a_resumed_task_keeps_its_checkout_and_a_retried_one_starts_again(team, repo):
    task_id = team.give(repo)
    task, tree = team.take()
    write(tree, {"half": "1"})
    team.finish(task, blocked=True)
    assert team.notice().body.startswith("Blocked: ")
    git(repo, "merge", f"meshpost/{task_id}")

    team.as_lead("tasks.resume", id=task_id, body="Use the second.")
    task, same = team.take()
    write(same, {"half": "2"})
    team.finish(task, blocked=True)
    git(repo, "merge", "--ff-only", team.notice().data["branch"])
    assert (same, (repo / "half").read_text()) == (tree, "2")

    team.as_lead("tasks.retry", id=task_id)
    task, other = team.take()
    assert other != tree and not (other / "half").exists()
    team.finish(task)
    assert team.notice().data["branch"] == f"meshpost/{task_id}"


def test_a_later_task_starts_from_the_results_before_it_unless_they_conflict(team, repo):
    ids = [team.give(repo)]
    later = team.give(after=ids)
    commit(repo, {"moved on": "1"})
    team.do({"a": "1"})
    task, tree = team.take()
    assert (tree / "a").exists() and not (tree / "moved on").exists()
    team.finish(task)
    assert team.notice().reply_to == later

    for files in ({"b": "1"}, {"a": "2"}):
        ids.append(team.give(repo))
        team.do(files)
    team.give(repo, after=ids[:2])
    git(repo, "merge", team.do({"c": "1"}).data["branch"])
    assert all((repo / name).exists() for name in "abc")

    hopeless = team.give(after=ids)
    assert "conflict in 'a'" in team.notice().body and team.state(hopeless) == "killed"
    team.give(repo, after=ids, ref="HEAD")
    assert (team.take()[1] / "a").read_text() == "1"


def test_a_repository_that_was_moved_stalls_the_task_and_loses_nothing(team, repo, tmp_path):
    repository(tmp_path / "around")
    inner = repo.rename(tmp_path / "around/inner")
    task_id = team.give(inner)
    later = team.give(after=[task_id])
    inner.rename(repo)
    inner.mkdir()
    notice = team.do({"a": "1"}, report="All green.")
    assert (notice.kind, team.state(task_id), team.state(later)) == (
        *("task.stalled", "stalled", "waiting"),
    )
    assert "no longer at" in notice.data["error"] and "All green." in notice.body
    assert "meshpost" not in git(inner, "branch")

    git(tmp_path, "init", "fresh")
    team.alpha.run("save", notice.id, cwd=tmp_path / "fresh")
    git(tmp_path / "fresh", *notice.body.partition("&& git ")[2].splitlines()[0].split())
    assert git(tmp_path / "fresh", "show", f"meshpost/{task_id}:a") == "1"

    repo.rename(inner)
    team.as_lead("tasks.resume", id=task_id, body="Finish again.")
    assert team.do({}).data["filesChanged"] == 1
    assert (team.take()[1] / "a").exists()


def test_a_checkout_that_is_gone_is_not_passed_off_as_no_change(team, repo):
    task_id = team.give(repo)
    task, tree = team.take()
    shutil.rmtree(tree)
    team.finish(task)
    assert "is gone" in team.notice().data["error"] and team.state(task_id) == "stalled"


@contextmanager
def paused_git(node):
    """Restarts the node with a git that waits for the block's end. The file says that it does."""
    folder = node.home.with_name(f"{node.home.name}-bin")
    waits = f"touch {folder}/reached; until [ -e {folder}/open ]; do sleep 0.05; done"
    write(folder, {"git": f'#!/bin/sh\n{waits}\nexec {shutil.which("git")} "$@"\n'})
    (folder / "git").chmod(0o755)
    node.env["PATH"] = f"{folder}:{os.environ['PATH']}"
    node.restart()
    try:
        yield folder / "reached"
    finally:
        (folder / "open").touch()


def cut_short(bundle):
    bundle.chmod(0o644)
    bundle.write_bytes(bundle.read_bytes()[:-30])


def test_a_damaged_bundle_is_told_in_either_direction(make_node, new_agent, repo):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta, accept=(True, False))
    team = Team(alpha, beta, new_agent)
    task_id = team.give(repo)
    [held] = eventually(lambda: beta.json("held"))
    cut_short(*bundles_on(beta))
    beta.run("approve", held["id"])
    bounce = team.notice().body
    assert "bundle is damaged" in bounce and f"tasks retry {task_id}" in bounce
    assert team.state(task_id) == "failed"

    beta.run("peers", "set", "alpha", "accept")
    team.as_lead("tasks.retry", id=task_id)
    task, tree = team.take()
    write(tree, {"a": "1"})
    earlier = bundles_on(alpha)
    with paused_git(alpha) as gate:
        team.finish(task)
        eventually(gate.exists)
        cut_short(*bundles_on(alpha) - earlier)
    assert "bundle is damaged" in team.notice().data["error"]
    assert git(repo, "branch", "--list", "meshpost/*") == ""


def test_a_kill_while_git_works_loses_neither_the_checkout_nor_the_branch(own_team, repo):
    team = own_team
    with paused_git(team.beta) as reached:
        task_id = team.give(repo)
        eventually(reached.exists)
        team.beta.kill()
    team.beta.up()
    task, tree = team.take()
    write(tree, {"a": "1"})
    with paused_git(team.alpha) as reached:
        team.finish(task)
        eventually(reached.exists)
        assert team.state(task_id) == "open"
        assert team.alpha.client(team.lead_name).receive() == []
        team.alpha.kill()
    team.alpha.up()
    assert git(repo, "show", f"{team.notice().data['branch']}:a") == "1"


def test_a_machine_without_git_says_so(own_team, repo, tmp_path):
    team = own_team
    for node in (team.beta, team.alpha):
        node.env["PATH"] = str(tmp_path / "nothing")
    team.beta.restart()
    task_id = team.give(repo)
    eventually(lambda: team.state(task_id) == "failed")
    assert "beta has no git" in team.notice().body
    team.alpha.restart()
    with pytest.raises(MeshpostError, match="--repo needs git"):
        team.give(repo)


def test_bad_input_is_refused_at_once(team, repo, tmp_path):
    git(tmp_path, "init", "empty")
    write(tmp_path, {"plain/meshpost.bundle": ""})
    for words, said in {
        ("--repo", "plain"): "not a git repository",
        ("--repo", "nowhere"): "no such folder",
        ("--repo", ""): "is not a path",
        ("--repo", "empty"): "no commit yet",
        ("--repo", "my repo", "--ref", "nope"): "'nope' names no commit",
        ("--ref", "main"): "Add `--repo .`",
        ("--repo", "my repo", "--attach", "plain/meshpost.bundle"): "Rename that attachment",
    }.items():
        ended = team.alpha.run("task", team.dev, "Port", *words, cwd=tmp_path, code=2)
        assert said in ended.stderr
    assert team.as_lead("tasks", all=True)["items"] == []


def test_the_giver_can_leave_a_queue_of_tasks_with_a_relay(make_node, repo):
    script = f'{IN_CHECKOUT}; touch "$(git branch --show-current | cut -d/ -f2)"; {FINISH}'
    coder = {"command": ["sh", "-c", script], "input": "body", "role": "coder"}
    hub = make_node("hub", {"node": {"relay": True}})
    alpha = make_node("alpha", {"node": {"listen": "none"}})
    beta = make_node("beta", {"node": {"listen": "none"}, "agents": {"one": coder, "two": coder}})
    for node in (alpha, beta):
        ticket = hub.call("invite", introduce=True, accept=True)["ticket"]
        node.call("join", ticket=ticket, accept=True, introduced="accept")
    eventually(lambda: "one" in alpha.run("agents").stdout)
    beta.down()
    words = "task", "any:coder@beta", "--lines", "--queue", "--repo", repo
    ids = alpha.json(*words, stdin="One\nTwo\nThree\n")
    eventually(lambda: {each["delivery"] for each in alpha.json("tasks")} == {"relayed"})
    alpha.down()
    git(repo, "commit", "--amend", "-m", "Rewritten")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")

    beta.up()
    taken = partial(beta.call, "tasks", taken=True, all=True)
    eventually(lambda: [each["state"] for each in taken()["items"]] == ["done"] * 3)
    alpha.up()
    eventually(lambda: alpha.json("tasks") == [])
    for each in ids:
        assert git(repo, "diff", "--name-only", "main", f"meshpost/{each}") == each


def test_a_checkout_is_pruned_with_its_run(make_node, new_agent, repo):
    node = make_node("alpha", {"limits": {"retention": "5s"}})
    team = Team(node, node, new_agent)
    team.give(repo)
    task, tree = team.take()
    team.finish(task)
    assert tree.exists()
    eventually(lambda: not tree.exists() and not any((node.home / "files/scratch").iterdir()))


@images.MAY_BUILD
def test_another_user_in_a_container_commits_and_gives_only_its_own_code(make_node, repo):
    # The image has no git, so this machine's is run with this machine's libraries.
    loader = next(Path("/usr/lib").glob("*/ld-linux*"))
    program = os.path.realpath(shutil.which("git"))
    hosts_git = f"/host{loader} --library-path /host{loader.parent} /host{program}"
    script = f"""{IN_CHECKOUT}; git() {{ {hosts_git} "$@"; }}
        echo new >parser.py; git commit --quiet --all -m Port; echo 1 >extra
        meshpost task helper Review --repo "$1" 2>../report.md || true
        meshpost task helper Review --repo . 2>>../report.md; {FINISH}"""
    mounts = [{"source": "/usr", "target": "/host/usr", "readonly": True}]
    docker = {"image": images.meshpost_image(), "network": "none", "user": "4321", "mounts": mounts}
    dev = {"command": ["sh", "-c", script, "sh", str(repo)], "input": "body", "docker": docker}
    node = make_node("alpha", {"agents": {"dev": dev, "helper": {}}})
    node.client().task("dev", "Port the parser", repo=repo)
    [notice] = node.client().receive(wait=4 * TIMEOUT)
    assert "only its own folders" in notice.body and "is dirty" in notice.body
    assert (
        git(repo, "log", "-1", "--format=%s, %an", notice.data["branch"] + "~") == "Port, dev@alpha"
    )

    review = next_mail(node, "helper")
    assert Path(review.data["worktree"], "parser.py").read_text() == "new\n"
    write(Path(review.data["worktree"]), {"review": "1"})
    node.call("agents.stop", name="dev")
    node.call("done", run=review.data["run"])
    eventually(lambda: node.call("tasks")["items"] == [])
    [own] = node.home.glob("tasks/default/dev/*/worktree")
    assert git(own, "show", f"meshpost/{review.data['task']}:review") == "1"


def test_a_connected_client_gives_only_what_is_within_its_folders(team, repo, tmp_path):
    with pytest.raises(Refused, match="can send code from only its own folders"):
        team.give(repo, within=[str(tmp_path / "other")])
    add_programs(repo, marker := tmp_path / "ran")
    write(repo, {"parser.py": "odd\n"})
    team.give(repo, within=[str(repo)])
    branch = team.do({"a": "1"}).data["branch"]
    assert not marker.exists() and git(repo, "diff", "--name-only", "main", branch) == "a"


def test_a_model_with_no_tools_for_files_is_given_no_code(make_node, repo):
    works = {"command": ["sh", "-c", f"{IN_CHECKOUT}; {FINISH}"], "role": "dev"}
    agents = {"aaa": {"model": "openai:any", "role": "dev"}, "dev": works}
    node = make_node("solo", {"agents": agents})

    def end_of(to, **more):
        given = node.call("task", to=to, body="Port it.", repo=str(repo), **more)
        eventually(lambda: not node.call("tasks.wait", ids=[given["id"]], wait=1)["waitingFor"])
        return node.call("tasks.show", id=given["id"])

    story = end_of("aaa")
    assert (story["state"], "only in a container" in story["reason"]) == ("refused", True)
    story = end_of("any:dev@solo", queue=True)
    assert (story["state"], story["worker"]) == ("done", "dev@solo")
