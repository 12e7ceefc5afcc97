"""Bad input to a command: one clear line, the right exit code, and nothing changed."""

import os
import socket

import pytest

MIB = 1 << 20


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


def fails(node, *args, code=2, **how):
    """The one line that the command gives as its error."""
    result = node.run(*args, code=code, **how)
    (line,) = result.stderr.splitlines()
    assert result.stdout == ""
    assert line.startswith("meshpost: ") and len(line) < 600
    return line


@pytest.mark.parametrize(
    ("args", "code", "advice"),
    [
        (("send", "a@b@c", "x"), 2, "agent@node"),
        (("send", "", "x"), 2, "agent@node"),
        (("send", "x" * 65, "x"), 2, "64 characters"),
        (("send", "user", "x", "-p", "P7"), 2, "P0"),
        (("send", "user", "x", "--ttl", "soon"), 2, "30s"),
        (("recv", "--wait", "-5s"), 2, "30s"),
        (("recv", "--max", "0"), 2, "--help"),
        (("send", "user"), 2, "BODY"),
        (("send", "user", "two", "words"), 2, "quotes"),
        (("send", "user", "--verbose"), 2, "Put --"),
        (("send", "user", b"caf\xe9"), 2, "UTF-8"),
        (("send", "user", "x", "--key", b"\xff"), 2, "UTF-8"),
        (("send", "user", "x", "--as", ""), 2, "empty"),
        (("send", "user", "x", "--as", "a b"), 2, "a-z"),
        (("send", "user@nowhere", "x"), 1, "nowhere"),
        (("join", "hello"), 2, "meshpost invite"),
        (("join", "mp1abcdefgh"), 2, "cut short"),
        (("trace", "not an id"), 2, "id"),
        (("trace", "ZZZZZZZZ"), 1, "ZZZZZZZZ"),
        (("approve",), 2, "--all"),
        (("peers", "set", "beta", "maybe"), 2, "accept"),
        (("peers", "remove", "nobody"), 1, "nobody"),
        (("init", "--name", "other"), 2, "node.name"),
        (("config", "check", "missing.yaml"), 2, "missing.yaml"),
    ],
)
def test_a_bad_argument(node, args, code, advice):
    before = node.call("status")["counts"]
    assert advice in fails(node, *args, code=code)
    assert node.call("status")["counts"] == before


@pytest.mark.parametrize(
    ("body", "advice"),
    [(b"x" * (MIB + 1), "1 MiB"), (b"x" * (9 * MIB), "MiB"), (b"\xff\xfeh\0i\0", "UTF-8")],
    ids=["over the limit", "over any limit", "not UTF-8"],
)
def test_a_bad_body_on_stdin(node, new_agent, body, advice):
    reader = new_agent(node)
    assert advice in fails(node, "send", reader, "-", stdin=body)
    assert node.client(reader).inbox() == []


@pytest.mark.parametrize("source", ["-", "--lines"])
def test_a_closed_stdin(node, source):
    assert "closed" in fails(node, "send", "user", source, preexec_fn=lambda: os.close(0))


def test_a_body_at_the_limit_is_whole(node, new_agent):
    reader, body = new_agent(node), "é" * (MIB // 2)
    node.run("send", reader, "-", stdin=body)
    assert node.json("recv", "--as", reader)[0]["body"] == body


@pytest.mark.parametrize("bad", [b"\xff", b"x" * (MIB + 1)], ids=["not UTF-8", "over the limit"])
def test_a_bad_line_is_named_and_those_before_it_are_sent(node, new_agent, bad):
    reader = new_agent(node)
    result = node.run("send", reader, "--lines", stdin=b"one\ntwo\n" + bad + b"\nfour\n", code=2)
    assert "line 3" in result.stderr
    assert [(m.id, m.body) for m in node.client(reader).inbox()] == list(
        zip(result.stdout.split(), ["one", "two"], strict=True)
    )


@pytest.mark.parametrize(
    "args",
    [("status",), ("send", "user", "x"), ("recv", "--wait", "1h"), ("held", "--json"), ("reload",)],
)
def test_a_node_that_is_down(make_node, args):
    node = make_node(configure=False)
    assert "meshpost up -d" in fails(node, *args, code=3)
    assert not node.home.exists()


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("limits: {}\nlimits: {}\n", "line 3"),
        ("policy:\n  - from: *@alpha\n    action: hold\n", "quote"),
        ("channels:\n  - #project\n", "quote"),
    ],
)
def test_a_bad_node_yaml(make_node, text, advice):
    node = make_node(up=False)
    (node.home / "node.yaml").write_text("node: {listen: none}\n" + text)
    assert advice in fails(node, "config", "check")


def test_a_node_does_not_start_on_a_bad_node_yaml(make_node):
    node = make_node(up=False)
    (node.home / "node.yaml").write_text("node: {listen: none}\npolcy: []\n")
    assert "line 2, polcy" in fails(node, "up", "-d")
    assert [path.name for path in node.home.iterdir()] == ["node.yaml"]


def test_a_node_yaml_as_windows_saves_it_reads_like_a_clean_one(make_node):
    node = make_node(up=False)
    clean = "policy:\n  - to: pm\n    action: hold\n    maxPriority: P1\n"
    (node.home / "node.yaml").write_text(clean)
    expected = node.json("config", "check")
    typed = "\ufeff" + clean.replace("\n", "\r\n").replace("hold", "Hold").replace("P1", "p1")
    (node.home / "node.yaml").write_text(typed)
    assert node.json("config", "check") == expected


def test_a_port_in_use(make_node):
    node = make_node(up=False)
    with socket.create_server(("127.0.0.1", node.port)):
        line = fails(node, "up", "-d", code=None)
    assert str(node.port) in line and "listen" in line
    node.run("status", code=3)


def test_a_home_that_is_a_file(make_node):
    node = make_node(configure=False)
    node.home.write_text("notes")
    assert "not a folder" in fails(node, "init", "--listen", "none")
    assert node.home.read_text() == "notes"


def test_a_ticket_that_is_ones_own_or_used_or_leads_nowhere(make_node):
    alpha, beta = make_node("alpha"), make_node("beta")
    ticket, spare = (alpha.call("invite", accept=False)["ticket"] for _ in range(2))
    assert "own ticket" in fails(alpha, "join", ticket, code=1)
    beta.call("join", ticket=ticket, accept=False)
    assert "has been used" in fails(beta, "join", ticket, code=1)
    alpha.kill()
    assert "Cannot reach alpha" in fails(beta, "join", spare, code=1)
