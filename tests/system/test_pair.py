"""`meshpost pair` on one machine, with a shell in place of ssh."""

import os
import shlex

import pytest

from meshpost import Client
from meshpost.errors import BadInput, Refused
from tests.system.harness import MESHPOST

SHELL = shlex.join(["sh", "-c", 'eval "$2"', "ssh"])
NO_PORT = {"node": {"listen": "none"}}


def pair(node, host, *options, **how):
    remote = shlex.join([*MESHPOST, "--home", str(host.home)])
    return node.run("pair", "there", "--ssh", SHELL, "--remote", remote, *options, **how)


def test_an_open_port_is_preferred_and_admin_is_as_last_said(make_node):
    alpha, beta = make_node("alpha", NO_PORT), make_node("beta", up=False)
    assert "the link is direct" in pair(alpha, beta, "--no-admin").stdout
    assert [(each["standing"], each["admin"]) for each in beta.call("peers")] == [("accept", False)]
    pair(alpha, beta)
    assert [each["administered"] for each in alpha.call("peers")] == [True]


def test_a_name_that_is_taken_on_either_side_pairs_neither(make_node):
    alpha, beta, twin = (make_node(name, NO_PORT) for name in ("alpha", "beta", "alpha"))
    said = pair(alpha, twin, code=1).stderr
    assert "Both nodes are named 'alpha'" in said and str(twin.home / "node.yaml") in said
    assert "this very node" in pair(alpha, alpha, code=1).stderr
    pair(twin, beta)
    assert "beta already knows another key as 'alpha'" in pair(alpha, beta, code=1).stderr
    assert alpha.call("peers") == [] and len(beta.call("peers")) == 1


def test_each_bad_input_has_its_own_advice(make_node, tmp_path):
    alpha = make_node(up=False)
    for args, code, words in (
        (["--", "-oProxyCommand=true"], 2, "is not a host"),
        (["me@-v"], 2, "is not a host"),
        (["a;b"], 2, "is not a host"),
        (["beta", "--ssh", "'ssh"], 2, "no closing quotation"),
        (["beta", "--ssh", " "], 2, "--ssh is empty"),
        (["beta", "--remote", os.fsencode("\udcff")], 2, "UTF-8"),
        (["beta", "--ssh", tmp_path / "none"], 1, "Install OpenSSH"),
        (["beta", "--as", "pm"], 1, "Only the operator"),
    ):
        assert words in alpha.run("pair", "--ssh", SHELL, *args, code=code).stderr
    assert not (alpha.home / "node.key").exists()

    # This is what the first release says to a command that it lacks.
    old = """f() { echo "meshpost: There is no command '$1'." >&2; exit 2; }; f"""
    for remote, words in ((old, "too old for `pair`"), ("true", "ended before it had paired")):
        assert words in alpha.run("pair", "b", "--ssh", SHELL, "--remote", remote, code=1).stderr


def test_only_this_machines_operator_sets_a_route(make_node):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    route = {"card": alpha.call("pair.card")["card"], "ssh": {"host": "a", "command": ["true"]}}
    with pytest.raises(Refused):
        beta.client("pm").call("pair.add", **route)
    with pytest.raises(BadInput):
        beta.call("pair.add", card=route["card"], ssh={"host": "-v", "command": ["true"]})
    with Client(home=alpha.home, on="beta") as admin:
        assert admin.status()["node"] == "beta"
        with pytest.raises((BadInput, Refused), match="machine"):
            admin.call("pair.add", **route)
    assert [each["ssh"] for each in beta.call("peers")] == [None]
