"""Cost, from a runner's report to the commands, the console in real Chromium, and a notice."""

import sys

from playwright.sync_api import expect

from tests.browser import address_of, chromium, link_to
from tests.system.harness import eventually

SPENDS = "import meshpost; meshpost.Client().call('step', inputTokens=1200, usd={})"


def test_the_operator_sees_what_was_used_and_hears_of_a_spent_budget(make_node):
    agents = {
        "paid": {"command": [sys.executable, "-c", SPENDS.format(1.5)], "budget": {"usd": 1}},
        "local": {"command": [sys.executable, "-c", SPENDS.format(None)]},
    }
    notice = {"command": ["sh", "-c", "cat >>told"], "merge": "10ms", "bodies": True}
    quiet = {"noEffectNudge": {"enabled": False}}
    node = make_node("desk", {"agents": agents, "notices": [notice], "scheduler": quiet})
    client, told = node.client(), node.home / "told"
    client.call("task", to="paid", body="<b>Port</b> it.")
    client.send("local", "Go.")
    client.run(["false"], name="build")
    eventually(lambda: client.digest()["counts"]["failed"])
    eventually(lambda: len(client.usage()["rows"]) == 2)
    eventually(lambda: told.exists() and "The budget of paid" in told.read_text())

    lines = [" ".join(each.split()) for each in node.run("usage").stdout.splitlines()]
    assert lines[1:4] == [
        "paid@desk 1,200 0 0 0 $1.50",
        "local@desk 1,200 0 0 0 unknown",
        "Total 2,400 0 0 0 $1.50 + unknown",
    ]
    assert "It is spent" in lines[4]
    assert node.json("usage", "--by", "task")["rows"][0]["title"] == "<b>Port</b> it"
    assert "failed: build (user). It exited with status 1." in node.run("digest").stdout

    with chromium() as browser:
        page = browser.new_page()
        page.goto(link := link_to(node))
        page.goto(f"{address_of(link)}/usage")
        expect(page.locator("#total")).to_have_text("$1.50 + unknown")
        dollars, tokens = (each.bounding_box() for each in page.locator(".chart g").all())
        unpriced = page.locator(".chart .unpriced").bounding_box()
        assert dollars["height"] == tokens["height"] == 2 * unpriced["height"] > 0
        expect(page.locator("#budgets .state")).to_have_text("spent")
        page.get_by_role("link", name="By task").click()
        expect(page.locator("#rows b")).to_have_text(["<b>Port</b> it", "No task"])
