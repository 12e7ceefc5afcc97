"""Tasks in the console, in real Chromium, and wherever else the operator is told of them."""

import json
from itertools import pairwise
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.console_pictures import NODES, hand_out, open_page, open_work
from tests.repo.repositories import repository, write
from tests.system.harness import eventually


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def nodes(make_node):
    notice = {"command": ["sh", "-c", "cat >>told"], "merge": "10ms"}
    return make_node("desk", {"notices": [notice]}), make_node("farm", NODES["farm"])


def shows(page, state):
    expect(page.locator("h1 .state")).to_have_text(state)


def go(page, name):
    page.locator("#nav").get_by_role("link", name=name).click()


def open_task(page, title):
    go(page, "Work")
    page.locator("#tasks, #taken").get_by_role("link", name=title).click()
    expect(page.locator("h1")).to_contain_text(title)
    expect(page.locator("#liveness")).to_have_text("live")  # Its script now sends the forms.


def test_a_plan_of_twenty_is_drawn_with_its_results_on_both_sides(browser, nodes):
    desk, farm = nodes
    hand_out(desk, farm, [f"<i>{number}</i>" for number in range(19)])
    page = open_work(browser, desk, "light")
    steps = page.locator(".plan .step")
    expect(page.locator(".step.is-open")).to_have_count(3)
    assert (steps.count(), page.locator(".after").count()) == (21, 20)
    assert page.locator(".after.met").count() == 1
    *parts, gather = (each.locator("rect").bounding_box() for each in steps.all())
    assert all(each["x"] + each["width"] < gather["x"] for each in parts)
    assert all(a["y"] + a["height"] <= b["y"] + 2 for a, b in pairwise(parts))
    assert gather["x"] + gather["width"] < page.viewport_size["width"]
    expect(page.locator("#tasks tr", has_text="Merge the ports")).to_contain_text("Waits for")

    there = open_work(browser, farm, "phone")
    page.locator(".step.is-done").click()
    there.locator("#taken tr:has(.is-done) a").click()
    for each in (page, there):
        expect(each.locator("h1")).to_contain_text("Port the <i>0</i>")
        expect(each.locator(".open strong")).to_have_text("better on every suite")
        expect(each.locator("#changes .diff-added").last).to_contain_text("min(base, 30)")
        assert each.locator("main form").count() == 0

    go(page, "Mail")
    page.locator(".mail-row", has_text="Merge the ports").click()
    expect(page.locator(".open .route")).to_have_text("user@desk → any:dev")
    expect(page.locator(".open .state")).to_have_text("waiting")
    page.get_by_role("link", name="Open the task").click()
    expect(page.locator("#why")).to_contain_text("Waits for the task")
    page.set_viewport_size({"width": 360, "height": 720})
    for _ in ("the task", "all work"):
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.goto(page.url.partition("/tasks")[0].removesuffix("/work") + "/work")


def test_the_changes_to_a_repository_appear_while_the_page_is_open(browser, make_node, tmp_path):
    node = make_node("desk", {"agents": {"dev": {}}})
    node.client().task("dev", "Port the parser.", repo=repository(tmp_path / "repo"))
    page = open_page(browser, node, "light")
    open_task(page, "Port the parser")
    shows(page, "open")
    [task] = node.json("recv", "--as", "dev", "--wait", "30")
    write(Path(task["data"]["worktree"]), {"parser.py": "new\n"})
    node.call("done", run=task["data"]["run"], report="It is *ported*.")
    expect(page.locator("#changes .diff-added").last).to_have_text("+new")
    expect(page.locator(".details")).to_contain_text("1 file changed")
    expect(page.locator(".open em")).to_have_text("ported")


def test_tasks_in_trouble_need_the_operator_until_the_forms_have_dealt_with_them(browser, nodes):
    desk, farm = nodes
    ids = hand_out(desk, farm, ["lexer", "parser", "linker"])
    trouble = "2 tasks are stalled or blocked"
    assert f"Stuck    {trouble}" in desk.run("status").stdout
    assert trouble in desk.run("doctor", code=None).stdout
    assert 'meshpost_tasks{state="stalled"} 1.0' in desk.call("metrics")["text"]

    def told():
        lines = (desk.home / "told").read_text().split("\n")[:-1]
        return " ".join(json.loads(each)["text"] for each in lines)

    eventually((desk.home / "told").exists)
    eventually(lambda: "Your task for ci@farm is stalled." in told())
    page = open_page(browser, desk, "light")
    page.on("dialog", lambda dialog: dialog.accept())
    expect(page.locator("#all-task .state")).to_have_text(["blocked", "stalled"])
    expect(page.locator(".count.of-work")).to_have_text("2")

    open_task(page, "Port the parser")
    page.get_by_label("Answer its worker").fill("Yes.\nAll of them.")
    with page.expect_navigation():
        page.get_by_role("button", name="Resume").click()
    shows(page, "open")
    eventually(lambda: farm.call("tasks.show", id=ids["blocked"])["body"] == "Yes.\nAll of them.")

    open_task(page, "Make the nightly")
    expect(page.locator(".details")).to_contain_text("status 3")
    page.get_by_label("Start it anew").fill("dev-1@nowhere")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#toast.failed")).to_contain_text("nowhere")
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    page.get_by_label("Start it anew").fill(" dev-1@farm ")
    with page.expect_navigation():
        page.get_by_role("button", name="Retry").click()
    shows(page, "open")
    assert desk.call("tasks.show", id=ids["stalled"])["worker"] == "dev-1@farm"

    open_task(page, "Merge the ports")
    page.get_by_role("button", name="Cancel the task").click()
    shows(page, "cancelled")
    go(page, "Needs you")
    expect(page.locator("#all-task")).to_have_count(0)
    page.get_by_role("button", name="Mark these").click()
    expect(page.locator("#nothing-held")).to_contain_text("Nothing is waiting for you")
    assert "Stuck    nothing" in desk.run("status").stdout
