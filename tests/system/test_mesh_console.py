"""One operator for several real nodes: the console in Chromium, `top`, `review` and `doctor`."""

import re
import socket
import stat
from contextlib import contextmanager, suppress

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser import address_of, chromium, link_to
from tests.system.harness import SHOUT, TIMEOUT, eventually, pair, reserve_port
from tests.system.terminal import terminal

MARKUP = "<img src=x onerror=alert(1)>**bold**\u202e"
# It fails until the home has `mended`, and then copies that to its log.
FLAKY = 'cd "$MESHPOST_HOME"; test -e mended || { echo no disk >&2; exit 3; }; tail -f mended'
BETA = {
    "agents": {"shout": SHOUT, "flaky": {"command": ["sh", "-c", FLAKY]}, "dev": {}, "pm": {}},
    "policy": [{"from": "pm@beta", "to": "shout", "action": "hold"}],
}


def administer(laptop, other):
    pair(laptop, other)
    other.call("peers.set", name=laptop.name, admin=True)
    eventually(lambda: other.name in totals(laptop))


def totals(node):
    found = node.call("attention", everywhere=True)["nodes"]
    return {each["node"]: each["error"] or each["totals"] for each in found}


def hold(beta, body, **more):
    return beta.client("pm").call("send", to="shout", body=body, **more)["id"]


def state(node, message):
    return node.call("trace", id=message)["state"]


@contextmanager
def frozen(node):
    node.daemon.suspend()
    try:
        yield
    finally:
        node.daemon.resume()


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    """Each test leaves nothing that needs the operator."""
    laptop, beta = make_shared_node("laptop"), make_shared_node("beta", BETA)
    administer(laptop, beta)
    return laptop, beta


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, nodes):
    page, faults = browser.new_page(viewport={"width": 390, "height": 844}), []
    page.set_default_timeout(TIMEOUT * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.goto(link_to(nodes[0]))
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    yield page
    page.close()
    assert faults == []


def test_from_a_phone_one_approves_retries_follows_a_log_and_runs_a_job(page, nodes, tmp_path):
    laptop, beta = nodes
    (plan := tmp_path / "plan.txt").write_text("12345")
    body = MARKUP + "\n" + "A long line of it.\n" * 200 + "The end."
    sent = hold(beta, body, attach=[str(plan)])
    expect(page.locator(".need .text")).to_contain_text(MARKUP[:-1] + "⟨U+202E⟩")
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    page.get_by_role("link", name="See all of it").click()
    expect(page.locator(".content .text")).to_contain_text("The end.")
    expect(page.locator(".file")).to_have_text("plan.txt5 bytes")
    expect(page.locator("main img")).to_have_count(0)
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Approve").click()
    eventually(lambda: state(beta, sent) == "read")
    page.get_by_role("link", name="Continue").click()

    laptop.call("send", to="flaky@beta", body="Rebuild the index.\nAll of it.")
    failed = page.locator(".need.of-agent")
    expect(failed).to_contain_text("no disk")
    (beta.home / "mended").write_text("step 1\n")
    failed.get_by_role("button", name="Retry").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    page.get_by_role("link", name="Activity").click()
    running = page.locator("tr:has(.is-running)")
    expect(running.locator(".about")).to_have_text("user@laptop: Rebuild the index.")
    running.get_by_role("link", name="flaky@beta").click()
    expect(page.locator("#log")).to_contain_text("step 1")
    with (beta.home / "mended").open("a") as log:
        log.write("step 2\n")
    expect(page.locator("#log")).to_contain_text("step 2")
    beta.call("agents.stop", name="flaky")

    page.get_by_role("link", name="Work").click()
    page.get_by_role("link", name="Run a job").click()
    page.get_by_label("Node").select_option("beta")
    page.get_by_label("Command").fill('echo "in $MESHPOST_HOME"; exit 4')
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#log")).to_contain_text(f"in {beta.home}")
    page.get_by_role("link", name="Needs you").click()
    page.locator(".need.of-job").get_by_role("link", name="See the log").click()
    expect(page.locator("main")).to_contain_text("It exited with status 4.")
    page.go_back()
    page.get_by_role("button", name="Mark as read").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()


def test_a_remote_task_is_answered_and_remote_mail_denied_beside_them(page, nodes):
    laptop, beta = nodes
    task = beta.call("task", to="dev", body="Port the parser.")["id"]
    eventually(lambda: beta.call("tasks", taken=True)["items"])
    beta.call("done", run=task, blocked=True, report="Which version?")
    expect(page.locator(".need.of-task .text")).to_have_text("Which version?")
    assert totals(laptop) == {"laptop": {}, "beta": {"task": 1}}
    page.get_by_text("Resume…").click()
    page.get_by_label("Answer its worker").fill("The second.")
    page.get_by_role("button", name="Resume", exact=True).click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert beta.call("tasks.show", id=task)["state"] == "open"

    sent = hold(beta, "Let me in.")
    page.get_by_text("Deny…").click()
    page.locator(".need").get_by_label("Reason").fill("Not today.")
    page.get_by_role("button", name="Deny", exact=True).click()
    eventually(lambda: "Not today." in (beta.call("trace", id=sent)["reason"] or ""))


def test_the_decision_on_a_long_message_of_this_node_is_on_a_phones_first_screen(page, nodes):
    laptop, beta = nodes
    laptop.call("peers.set", name="beta", standing="hold")
    beta.client("pm").send("user@laptop", "A long line of it.\n" * 200)
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    laptop.call("peers.set", name="beta", standing="accept")
    page.get_by_role("button", name="Approve").click()
    page.get_by_role("button", name="Mark as read").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()


def test_a_frozen_node_is_named_and_no_page_waits_for_it(page, nodes):
    laptop, beta = nodes
    address = address_of(page.url).rstrip("/")
    with frozen(beta):
        doctor = laptop.start("doctor")
        # A page that had waited could only say that the call failed.
        assert "Asking beta…" in page.request.get(f"{address}/on/beta/jobs/ABCDEF").text()
        assert "It is being asked." in page.request.get(f"{address}/usage").text()
        expect(page.locator("#unreached-beta")).to_contain_text("beta does not answer")
        expect(page.get_by_text("Nothing is waiting for you")).to_have_count(0)
        assert "What needs you on beta is unknown" in doctor.communicate(timeout=TIMEOUT)[0]
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    page.get_by_role("link", name="Usage").click()
    expect(page.locator(".top")).to_contain_text("on laptop, beta.")
    for path in ("/on/gamma/jobs/ABCDEF", "/on/laptop/mail/1", "/activity?on=gamma"):
        assert page.request.get(address + path).status == 404


def test_top_doctor_and_review_see_what_is_held_elsewhere(nodes):
    laptop, beta = nodes
    sent = hold(beta, "Ship it.\x1b[2J")
    shown = laptop.run("top").stdout
    assert re.search(r"held +beta .*pm@beta → shout@beta: Ship it", shown) and "\x1b" not in shown
    assert [each["node"] for each in laptop.json("top", "--on", "beta")["attention"]] == ["beta"]
    assert "On beta: 1 held message." in laptop.run("doctor", code=None).stdout
    with terminal(laptop, "top") as pane:
        pane.shows("NEEDS YOU", "Ship it.")
        pane.press("q")
        pane.ends(0)
    with terminal(laptop, "review") as pane:
        pane.shows("1 of 1 on beta", "Ship it.", "a approve")
        pane.press("a")
        pane.ends(0, "1 approved.")
    assert state(beta, sent) != "held"


def test_the_console_comes_back_with_its_link_until_it_is_stopped(make_node):
    node, (port, claim) = make_node("desk"), reserve_port()

    def take_its_port():
        with suppress(OSError):  # A killed node's threads may outlast it by a moment.
            return socket.create_server(("127.0.0.1", port))

    with claim, httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as tab:
        first = node.call("console", listen=f"127.0.0.1:{port}")
        tab.get(first["url"])
        assert stat.S_IMODE((node.home / "console.json").stat().st_mode) == 0o600
        node.restart()
        assert node.call("console") == first
        assert tab.get("/").status_code == 200 and tab.get(first["url"]).status_code == 303

        node.kill()
        with eventually(take_its_port):
            node.up()
            eventually(lambda: "did not come back as it was" in node.log)
            moved = node.call("console")
        assert moved["url"].partition("=")[2] != first["url"].partition("=")[2]
        assert tab.get(address_of(moved["url"])).status_code == 401

        node.call("console.stop")
        assert node.restart().call("console.stop") == {"stopped": False}
        with pytest.raises(httpx.ConnectError):
            tab.get(moved["url"])
