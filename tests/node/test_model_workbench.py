"""The file and shell tools, on real files and processes."""

import asyncio
import os

import psutil
import pytest

from meshpost.errors import BadInput
from node.agents.model_runner.container_tools import CONTAINER_TOOLS
from tests.system.harness import eventually, has_ended


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def use(name, **arguments):
    return asyncio.run(CONTAINER_TOOLS[name].read(arguments).run(1_000))


def test_the_shell_gives_both_streams_and_the_status():
    assert use("shell", command="echo a; echo b >&2; cat; exit 3") == "a\nb\n[Exit status 3.]"


def test_long_output_keeps_its_two_ends():
    text = use("shell", command="seq 300000")
    assert text.startswith("1\n2\n")
    assert text.endswith("300000\n[Exit status 0.]")
    assert "bytes left out" in text
    assert len(text) < 1_100


def test_a_command_out_of_time_is_killed_with_its_children():
    pid, ending = use("shell", command="sleep 600 & echo $!; wait", seconds=1).split("\n")
    assert ending == "[Killed after 1 s.]"
    eventually(lambda: not psutil.pid_exists(int(pid)) or has_ended(psutil.Process(int(pid))))


def test_a_background_job_neither_holds_the_result_nor_is_ended():
    pid, ending = use("shell", command="sleep 600 & echo $!", seconds=20).split("\n")
    job = psutil.Process(int(pid))
    assert not has_ended(job)
    job.kill()
    assert ending == "[Exit status 0.]"


def test_a_long_file_is_read_whole_in_parts():
    content = "".join(f"línea {number}\n" for number in range(400))
    use("write_file", path="new/folder/a.txt", content=content)
    read, offset = "", "0"
    while offset:
        text = use("read_file", path="new/folder/a.txt", offset=offset.rstrip(".]"))
        part, _, offset = text.partition("\n[There is more: read on at offset ")
        read += part
    assert read == content


def test_an_edit_needs_one_match_and_keeps_the_line_ends(tmp_path):
    (tmp_path / "a").write_bytes(b"one\r\ntwo\r\ntwo\r\n")
    with pytest.raises(BadInput, match="2 times"):
        use("edit_file", path="a", old="two", new="")
    with pytest.raises(BadInput, match="content is missing"):
        use("write_file", path="a")
    use("edit_file", path="a", old="one\ntwo\n", new="")
    assert (tmp_path / "a").read_bytes() == b"two\r\n"


def test_a_pipe_is_refused_instead_of_waited_for():
    os.mkfifo("pipe")
    with pytest.raises(BadInput, match="not a plain file"):
        use("read_file", path="pipe")
