"""The console in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.browser import address_of, chromium, link_to
from tests.system.harness import SHOUT, TIMEOUT, eventually, pair


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    rules = [{"to": "guarded", "action": "hold"}]
    config = {"agents": {"shout": SHOUT, "inbox": {}, "guarded": {}}, "policy": rules}
    alpha, beta = make_shared_node("alpha", config), make_shared_node("beta")
    pair(alpha, beta, accept=(False, True))
    return alpha, beta


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, nodes):
    """On an empty held queue. A script's fault, or a breach of the policy, fails the test."""
    alpha, faults = nodes[0], []
    alpha.call("peers.set", name="beta", standing="hold")
    alpha.call("deny", all=True)
    page = browser.new_page()
    page.set_default_timeout(TIMEOUT * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.goto(link_to(alpha))
    expect(page.locator("#liveness")).to_have_text("live")
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def send(nodes):
    def send(body, to="inbox", **more):
        return (
            nodes[1].client("pm").call("send", to=f"{to}@alpha", body=body, wait=30, **more)["id"]
        )

    return send


def held(node):
    return [each["body"] for each in node.call("held")["items"]]


def shows(page, body):
    expect(page.locator(".case .content")).to_have_text(body)


def settled(page):
    eventually(lambda: page.evaluate("import('/static/held.js').then(held => held.isSettled())"))


def test_a_held_message_appears_with_no_reload_and_once_approved_its_agent_runs(page, nodes, send):
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert "token" not in page.url and page.evaluate("document.cookie") == ""
    page.evaluate("window.neverReloaded = true")
    sent = send("hello there", to="shout")
    shows(page, "hello there")
    expect(page.locator(".case")).to_contain_text("sealed by beta")
    expect(page.locator(".case")).to_contain_text("beta's standing is hold")
    expect(page).to_have_title("(1) Needs you · alpha · meshpost")
    page.get_by_role("button", name="Approve").click()

    pm = nodes[1].client("pm")
    reply = eventually(lambda: [m for m in pm.receive(limit=100, wait=1) if m.reply_to == sent])
    assert reply[0].body == "HELLO THERE"
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert page.evaluate("window.neverReloaded")
    page.keyboard.type("gt")
    page.locator(".timeline svg a").last.click()
    expect(page.locator("#log")).to_contain_text("HELLO THERE")
    expect(page.locator(".mail-row")).to_contain_text("pm@beta")


def test_markup_in_a_body_stays_text_and_hidden_characters_show(page, send):
    markup = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>bold</b>'
    send(markup + "\u202egpj.exe")
    shows(page, markup + "⟨U+202E⟩gpj.exe")
    expect(page.locator("main img, main script, .content b")).to_have_count(0)
    assert page.evaluate("window.ran") is None


def test_a_queue_that_moves_never_turns_a_key_on_another_message(page, nodes, send):
    first = send("first")
    send("second")
    shows(page, "first")
    expect(page.locator("#queue li a")).to_have_count(2)
    nodes[0].call("deny", ids=[first])
    expect(page.locator("#decided")).to_contain_text("refused")
    expect(page.locator(".case")).not_to_contain_text("second")
    settled(page)
    page.keyboard.press("a")
    page.keyboard.press("j")
    shows(page, "second")
    assert held(nodes[0]) == ["second"]


def test_a_key_that_is_pressed_again_does_not_approve_the_next_unseen(page, nodes, send):
    send("first")
    send("second")
    expect(page.locator("#queue li a")).to_have_count(2)
    settled(page)
    # In the page, so that the press follows the change at once however busy the machine is.
    page.evaluate("""() => document.addEventListener("refreshed", function again() {
        if (!document.querySelector(".content").textContent.includes("second")) return;
        document.removeEventListener("refreshed", again);
        document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "a", bubbles: true}));
    })""")
    page.keyboard.down("a")
    shows(page, "second")
    settled(page)
    page.keyboard.down("a")  # Held down, it repeats.
    page.keyboard.up("a")
    send("third")
    expect(page.locator("#queue li a").last).to_contain_text("third")
    assert held(nodes[0]) == ["second", "third"]


def test_ticks_focus_and_a_half_typed_reason_outlive_new_mail(page, nodes, send):
    ids = [send(body) for body in ("one", "two", "three")]
    expect(page.locator("#queue li a")).to_have_count(3)
    page.keyboard.type("xj")
    shows(page, "two")
    page.locator("#queue li input").nth(2).check()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.content .text'))")
    send("four")
    expect(page.locator("#queue li a")).to_have_count(4)
    expect(page.locator("#queue li input").nth(2)).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "two"

    page.keyboard.press("Shift+D")
    expect(page.locator("#deny-title")).to_have_text("Deny 2 messages?")
    page.keyboard.type("Ask ")
    send("five")
    expect(page.locator("#queue li a")).to_have_count(5)
    page.keyboard.type("again later\n")
    expect(page.locator("#toast")).to_have_text("Denied 2 messages.")
    assert held(nodes[0]) == ["two", "four", "five"]
    eventually(lambda: "Ask again later" in nodes[1].call("trace", id=ids[2])["reason"])
    shows(page, "two")

    expect(page.locator("#queue li a")).to_have_count(3)
    page.keyboard.press("*")
    page.keyboard.press("Shift+A")
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    assert nodes[0].call("trace", id=ids[1])["state"] == "delivered"


def test_always_accept_says_that_it_covers_the_node_and_that_a_rule_wins(page, nodes, send):
    question = nodes[0].call("send", to="user@beta", body="What do you need?")["id"]
    eventually(lambda: nodes[0].call("trace", id=question)["state"] == "delivered")
    nodes[1].call("send", to="guarded@alpha", body="Access.", replyTo=question)
    expect(page.locator("#so-far")).to_contain_text("What do you need?")
    page.get_by_role("button", name="Always accept beta").click()
    dialog = page.locator("#accept-node")
    expect(dialog).to_contain_text("It covers every agent on that node, not only user@beta")
    expect(dialog).to_contain_text("Rule 1 will go on stopping mail like this.")
    dialog.get_by_role("button", name="Accept the whole node").click()
    expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()
    eventually(lambda: nodes[0].call("peers")[0]["standing"] == "accept")
    send("passes")
    send("stopped", to="guarded")
    assert held(nodes[0]) == ["stopped"]


def test_the_operator_writes_finds_it_and_keeps_a_draft_that_was_refused(page, nodes, send):
    page.keyboard.press("c")
    page.get_by_label("To", exact=True).fill("nobody@nowhere")
    page.get_by_label("Message").fill("two lines about\nzeppelins")
    send("Something changes meanwhile.")
    expect(page.locator("#nav .of-held")).to_have_text("1")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#toast.failed")).to_contain_text("nowhere")
    expect(page.locator("[aria-busy]")).to_have_count(0)
    page.get_by_label("To", exact=True).fill("shout")
    page.get_by_role("button", name="Send").click()
    expect(page.locator(".stack")).to_contain_text("ZEPPELINS")
    expect(page.locator(".trace")).to_contain_text("delivered")
    found = nodes[0].call("search", query="zeppelins")["items"][-1]
    assert (found["from"], found["body"]) == ("user@alpha", "two lines about\nzeppelins")

    expect(page.locator("#liveness")).to_have_text("live")
    page.keyboard.press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("zeppelins\n")
    page.wait_for_url("**/mail?q=zeppelins")
    expect(page.locator(".mail-row")).to_have_count(2)


def test_the_picture_follows_a_peers_agents_and_no_page_overflows_a_phone(page, nodes, send):
    send("W" * 400)
    page.keyboard.type("gn")
    picture = page.locator(".picture:visible")
    expect(picture).to_contain_text("← 1 held")
    nodes[1].call("agents.set", name="pm", status="busy")
    expect(picture.locator(".is-busy")).to_contain_text("pm")
    page.set_viewport_size({"width": 360, "height": 720})
    for path in ("/", "/mesh", "/activity", "/mail", "/mail/1", "/work", "/write"):
        page.goto(address_of(link_to(nodes[0])) + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_a_form_on_another_port_of_this_host_changes_nothing(page, nodes, send):
    send("tempting")
    shows(page, "tempting")
    number = page.locator(".case").get_attribute("data-case")
    elsewhere = f"http://{nodes[1].listen}/"  # Never reached: the browser is given its answer.
    form = f"""<form method=post action="{address_of(link_to(nodes[0]))}/do/approve">
               <button name=message value={number}>Go</button></form>"""
    page.route(elsewhere, lambda route: route.fulfill(body=form, content_type="text/html"))
    page.goto(elsewhere)
    page.get_by_role("button").click()
    expect(page.get_by_role("heading")).to_have_text("That request came from another site")
    assert held(nodes[0]) == ["tempting"]
