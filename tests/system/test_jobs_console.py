"""Jobs in the console, in real Chromium, and wherever else the operator is told of them."""

import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, http_client
from tests.console_pictures import open_work
from tests.system.harness import TIMEOUT, eventually

LEAVES = {"command": ["sh", "-c", "sleep 654 & until grep -q ^sleep /proc/$!/comm; do :; done"]}


def test_the_operator_sees_jobs_and_cancels_one(make_node):
    notice = {"command": ["sh", "-c", "cat >>told"], "merge": "10ms"}
    node = make_node("desk", {"notices": [notice]})
    client, told = node.client(), node.home / "told"
    failed = client.run(["sh", "-c", "seq 20000; printf '<b>oops'; exit 3"], name="<i>build</i>")
    client.run(["sleep", "600"], name="train", slot="gpu")
    client.run(["true"], name="evaluate", slot="gpu")
    eventually(lambda: told.exists() and "did not succeed: failed." in told.read_text())

    assert [job["name"] for job in node.json("top")["jobs"]] == ["train", "evaluate"]
    assert ["queued", "user", "gpu", "evaluate"] in [
        line.split()[1:] for line in node.run("top").stdout.splitlines()
    ]
    metrics = node.call("metrics")["text"]
    for line in ('{state="running"} 1', '{state="queued"} 1', '_ended_total{outcome="failed"} 1'):
        assert f"meshpost_jobs{line}" in metrics

    with chromium() as browser:
        page = open_work(browser, node, "light")
        states = page.locator("#jobs .state")
        expect(states).to_have_text(["running", "queued", "failed"])
        page.on("dialog", lambda dialog: dialog.accept())
        page.locator("#jobs tr", has_text="train").get_by_role("button", name="Cancel").click()
        expect(states).to_have_text(["succeeded", "cancelled", "failed"])

        page.get_by_role("link", name="<i>build</i>").click()
        expect(page.locator("main")).to_contain_text("It exited with status 3.")
        expect(page.locator("#log .text")).to_contain_text("20000\n<b>oops")
        page.get_by_role("link", name="Read from the start").click()
        read = page.locator("#log .text").text_content()
        while (link := page.get_by_role("link", name="Read on")).count():
            page.goto(page.url.partition("?")[0] + link.get_attribute("href"))
            read += page.locator("#log .text").text_content()
        assert read == client.job_logs(failed.id)
        page.get_by_role("link", name="its notice").click()
        expect(page.locator("main")).to_contain_text("Failed: <i>build</i>")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a subreaper.")
def test_an_activation_shows_the_processes_that_ended_with_it(make_node):
    node = make_node("desk", {"agents": {"leaver": LEAVES}})
    node.client().send("leaver", "Go.", wait=TIMEOUT)
    run = eventually(lambda: [e for e in node.call("activations")["items"] if e["endedAt"]])[0]
    assert "sleep 654" in node.run("activations").stdout
    assert "sleep 654" in node.run("logs", run["id"]).stderr
    with closing(http_client(node)) as browser:
        assert "sleep 654" in browser.get(f"/activity/{run['id']}").text
