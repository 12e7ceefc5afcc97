"""`meshpost pair` with a real sshd, where only port 22 is open."""

import shlex
import subprocess

import psutil
import pytest
from playwright.sync_api import expect

from tests.browser import address_of, link_to
from tests.programs import need
from tests.ssh_network import ssh_network
from tests.system.harness import SHOUT, eventually, has_ended

# It fails until there is a file.
FLAKY = {"command": ["sh", "-c", 'test -e "$MESHPOST_HOME/mended"']}
# It goes on until there is a file, so a line can only be seen by following its log.
_TALK = 'echo begun; until test -e "$MESHPOST_HOME/enough"; do sleep 0.05; done; echo ended'
TALKER = {"command": ["sh", "-c", _TALK]}


@pytest.fixture
def network(tmp_path):
    with ssh_network(tmp_path) as network:
        yield network


def peer(node, other):
    return next(each for each in node.call("peers") if each["name"] == other.name)


def status_of_flaky(node):
    agents = node.call("agents")["items"]
    return next(each["status"] for each in agents if each["address"].startswith("flaky@"))


def ssh_processes(node):
    """The node's ssh, and the shell that keeps it."""
    daemon = psutil.Process(node.call("status")["pid"])
    found = [each for each in daemon.children(recursive=True) if "ssh-link" in str(each.cmdline())]
    assert [each.name() for each in found] == ["sh", "ssh"]
    return found


def test_two_commands_connect_a_laptop_that_then_operates_both_hosts(network):
    laptop = network.laptop
    beta = network.add("beta")  # It has no home yet.
    gamma = network.add("gamma", {"agents": {"flaky": FLAKY, "talker": TALKER}})
    assert "Paired with beta, and the link is through ssh." in network.pair(beta).stdout
    assert "introduced to beta" in network.pair(gamma, "--accept").stderr
    for host, standing in ((beta, "hold"), (gamma, "accept")):
        here, there = peer(laptop, host), peer(host, laptop)
        assert (here["route"], here["standing"], here["admin"]) == ("ssh", standing, False)
        assert (there["route"], there["standing"], there["admin"]) == ("ssh", "accept", True)
    eventually(lambda: len(beta.call("peers")) == len(gamma.call("peers")) == 2)
    known = peer(beta, gamma)
    assert (known["introducedBy"], known["admin"], known["ssh"]) == ("laptop", False, None)

    laptop.run("--on", "beta", "peers", "set", "laptop", "hold")
    operate_by_commands(laptop, beta, gamma)
    for file in ("enough", "mended"):
        (gamma.home / file).unlink()
    with network.chromium() as browser:
        operate_by_console(browser.new_page(), laptop, beta, gamma)


def operate_by_commands(laptop, beta, gamma):
    sent = laptop.call("send", to="user@beta", body="let me in")["id"]
    eventually(lambda: [each["id"] for each in laptop.json("--on", "beta", "held")] == [sent])
    laptop.run("--on", "beta", "approve", sent)
    assert "let me in" in laptop.run("--on", "beta", "recv").stdout

    laptop.call("send", to="talker@gamma", body="talk")
    [activation] = eventually(lambda: laptop.json("--on", "gamma", "activations"))
    follower = laptop.start("--on", "gamma", "logs", activation["id"], "--follow")
    assert follower.stdout.readline() == "begun\n"
    (gamma.home / "enough").touch()
    assert (follower.stdout.read(), follower.wait()) == ("ended\n", 0)

    laptop.call("send", to="flaky@gamma", body="try")
    eventually(lambda: status_of_flaky(gamma) == "failed")
    (gamma.home / "mended").touch()
    laptop.run("--on", "gamma", "agents", "retry", "flaky")
    eventually(lambda: status_of_flaky(gamma) == "idle")

    assert "beta" in laptop.json("--on", "beta", "run", "--block", "--", "hostname")["data"]["tail"]


def operate_by_console(page, laptop, beta, gamma):
    page.goto(link := link_to(laptop))
    laptop.call("send", to="user@beta", body="and me")
    page.locator(".need", has_text="and me").get_by_role("button", name="Approve").click()
    eventually(lambda: "and me" in str(beta.call("inbox")))

    laptop.call("send", to="flaky@gamma", body="try again")
    failed = page.locator(".need.of-agent", has_text="flaky")
    expect(failed).to_be_visible()
    (gamma.home / "mended").touch()
    failed.get_by_role("button", name="Retry").click()
    eventually(lambda: status_of_flaky(gamma) == "idle")

    laptop.call("send", to="talker@gamma", body="talk more")
    page.goto(f"{address_of(link)}/activity")
    page.locator("tr", has_text="talk more").get_by_role("link").click()
    expect(page.locator("#log")).to_contain_text("begun")
    (gamma.home / "enough").touch()
    expect(page.locator("#log")).to_contain_text("ended")

    page.goto(f"{address_of(link)}/run")
    page.locator("#run select").select_option("beta")
    page.get_by_label("Command").fill("echo ran on $(hostname)")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#log")).to_contain_text("ran on beta")


def test_the_link_comes_back_and_leaves_no_ssh_behind(network):
    laptop, beta = network.laptop, network.add("beta", {"agents": {"shout": SHOUT}})
    network.pair(beta)

    def recovers(old):
        eventually(lambda: all(map(has_ended, old)))
        assert laptop.run("ask", "shout@beta", "back", "--wait", "50s").stdout == "BACK\n"
        return ssh_processes(laptop)

    ssh = ssh_processes(laptop)
    beta.down()
    eventually(lambda: "ssh: its node is not running" in (peer(laptop, beta)["error"] or ""))
    beta.up()
    ssh = recovers(ssh)

    beta.sshd.stop()
    eventually(lambda: "Connection refused" in (peer(laptop, beta)["error"] or ""))
    assert "`ssh beta` logs in" in laptop.run("doctor", code=None).stdout
    beta.sshd.start()
    ssh = recovers(ssh)

    # In a cut, ssh hears nothing that would end it.
    network.cut(laptop, beta)
    laptop.up().kill()
    eventually(lambda: all(map(has_ended, ssh)))
    laptop.up()
    network.heal(laptop, beta)
    ssh = recovers(ssh)

    laptop.run("peers", "remove", "beta")
    eventually(lambda: all(map(has_ended, ssh)))
    laptop.call("pair.add", card=beta.call("pair.card")["card"])
    assert peer(laptop, beta)["ssh"] is None


def test_a_login_that_fails_says_why_and_pairing_again_mends_it(network, tmp_path):
    laptop, beta = network.laptop, network.add("beta", {"node": {"listen": "none"}})
    by_agent = network.ssh_with(network.keys / "absent")
    refused = network.pair(beta, ssh=by_agent, code=1).stderr
    assert "ssh to beta failed" in refused and "Permission denied" in refused

    away = beta.program.rename(beta.program.with_name("other"))
    assert "`pipx install .`" in network.pair(beta, code=1).stderr
    assert laptop.call("peers") == []

    # The node is running by now, with no SSH_AUTH_SOCK of its own.
    def pair_by_agent(name):
        env = {"SSH_AUTH_SOCK": str(tmp_path / name)}
        words = [need("ssh-agent"), "-Da", env["SSH_AUTH_SOCK"]]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as agent:
            try:
                add = [need("ssh-add"), "-q", network.keys / "user"]
                eventually(lambda: subprocess.run(add, env=env).returncode == 0)
                network.pair(beta, "--remote", shlex.quote(str(away)), ssh=by_agent, env=env)
            finally:
                agent.terminate()

    pair_by_agent("first")
    ssh_processes(laptop)[1].kill()
    eventually(lambda: "cannot type a password" in (peer(laptop, beta)["error"] or ""))
    assert "ssh-add" in laptop.run("doctor", code=None).stdout
    pair_by_agent("second")
    assert laptop.sees(beta)
