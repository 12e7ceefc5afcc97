"""Paths between a container and the host, and the mounts that are refused. No engine is needed."""

from pathlib import Path

import pytest

from meshpost.errors import MeshpostError, Refused
from scheduler.config.spec import AgentSpec, DockerSpec
from scheduler.runners.docker.bind_mounts import bind_mounts_of
from scheduler.runners.docker.engine import pull_lines
from scheduler.runners.docker.mounting import prepare
from scheduler.runners.runner import Launch
from scheduler.sentinels.paths import PathScope

MOUNTS = {"image": "i", "mounts": ["/srv/code:/workspace/code"]}
PLACES = bind_mounts_of(Path("/h"), "p", "a", DockerSpec.model_validate(MOUNTS))
SCOPE = PathScope("/workspace", {place.container: place.host for place in PLACES})


@pytest.mark.parametrize(
    ("inside", "host"),
    [
        ("/workspace", "/h/workspaces/p/a"),
        ("/workspace/code/x", "/srv/code/x"),
        ("/workspace/coder", "/h/workspaces/p/a/coder"),
        ("/artifacts/x", "/h/artifacts/p/x"),
        ("/tasks/1/DONE", "/h/tasks/p/a/1/DONE"),
    ],
)
def test_a_containers_path_leads_to_its_place_on_the_host(inside, host):
    assert SCOPE.resolve(inside).path == Path(host)


def test_no_path_leads_outside_the_places():
    assert SCOPE.resolve("../artifacts//x").path == Path("/h/artifacts/p/x")
    for inside in ("/etc", "/workspace/../../node.key", "/workspaces", ".."):
        with pytest.raises(Refused, match="only its own folders"):
            SCOPE.resolve(inside)


@pytest.mark.parametrize("target", ["/tasks", "/tasks/x", "/run/meshpost"])
def test_the_nodes_targets_are_reserved(target):
    with pytest.raises(Exception, match="is taken"):
        DockerSpec.model_validate({"image": "i", "mounts": [f"/x:{target}"]})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (".", "node's home"),
        ("link", "node's home"),
        ("home/node.key", "private"),
        ("home/runs", "private"),
        ("engine", "Docker socket"),
        ("home/artifacts/p/link", "through a link"),
    ],
)
def test_a_mount_that_gives_away_the_node_or_the_engine_is_refused(tmp_path, source, words):
    home = tmp_path / "home"
    for folder in ("home/runs", "home/artifacts/p", "engine", "other"):
        (tmp_path / folder).mkdir(parents=True)
    (home / "node.key").touch()
    (tmp_path / "link").symlink_to(home)
    (home / "artifacts/p/link").symlink_to(tmp_path / "other")
    docker = {"image": "i", "mounts": [f"{tmp_path / source}:/x"]}
    launch = Launch("id", "p", "p/a", AgentSpec.model_validate({"docker": docker}), home, "", 1, 1)
    with pytest.raises(MeshpostError, match=words):
        prepare(launch, home, home / "guest/node.sock", f"unix://{tmp_path}/engine/api.sock")


def test_a_download_is_reported_in_tenths():
    reports = [
        {"id": "abc", "status": "Downloading", "progressDetail": {"current": n, "total": 1000}}
        for n in range(1001)
    ]
    assert list(pull_lines(reports)) == [f"abc: Downloading {n}%" for n in range(0, 101, 10)]
