"""`python -m tests.console_pictures` remakes the manual's pictures, from real nodes.

Given a folder, it puts every page there instead: light, dark, on a phone, and empty.
"""

import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from tests.browser import address_of, chromium, http_client, link_to
from tests.files.samples import write, write_png
from tests.system.harness import Node, eventually, pair

PICTURE = Path(__file__).parents[1] / "docs/guides/console.png"
PAGES = {"held": "/", "mesh": "/mesh", "activity": "/activity", "mail": "/mail", "work": "/work"}
LOOKS = {"light": (1240, 600, "light"), "dark": (1240, 690, "dark"), "phone": (390, 800, "light")}


def script(text, role):
    return {"command": ["sh", "-c", text], "input": "body", "reply": "stdout", "role": role}


NODES = {
    "studio": {
        "agents": {
            "pm": {"role": "lead"},
            "reviewer": script("sleep 1.5; echo 'Looks right. One nit in retry.py.'", "review"),
            "tester": script("sleep 0.6; echo '412 passed in 38s'", "test"),
            "deployer": script("echo 'Uploading 14 files'; sleep 300", "release"),
            "linter": script("echo 'ruff: no such file: src/' >&2; exit 2", "review"),
        },
        "policy": [{"from": "*@gpu-box", "to": "deployer", "action": "hold"}],
    },
    "gpu-box": {
        "agents": {
            "trainer": {"role": "ml"},
            "evals": {"role": "ml"},
            "uploader": script("echo Pushed.", "release"),
            "sweeper": script("echo 'No space left on /scratch' >&2; exit 1", "ml"),
        },
        "policy": [{"to": "uploader", "action": "hold"}],
    },
    "laptop": {"agents": {"codex": {"role": "code"}, "docs": {}}},
    "fresh": {},
    "desk": {},
    "farm": {"agents": {"dev": {"role": "dev", "count": 3}, "ci": script("exit 3", "ci")}},
}
REQUEST = """Run 48 finished: 91.4% on the held-out set, up from 89.9%. No suite got worse.

Please ship checkpoint 48 to staging, at 10% of traffic. If p95 latency goes over 300 ms, \
roll back to 41 and tell me."""

PATCH = """diff --git a/retry.py b/retry.py
--- a/retry.py
+++ b/retry.py
@@ -12,3 +12,3 @@ def delay(attempt):
     base = 0.5 * 2**attempt
-    return base
+    return min(base, 30) * random.uniform(0.5, 1)
"""
REPORT = f"""## Checkpoint 48

It is **better on every suite**. See [the run](https://example.org/48), and `eval.log`.

| Suite | 41 | 48 |
| --- | ---: | ---: |
| Held out | 89.9% | 91.4% |

1. Ship it to staging.
2. Apply this first:

```diff
{PATCH}```"""


def send_files(studio, gpu):
    """The pages that show them."""
    folder = studio.home.parent / "results"
    write_png(folder / "loss.png")
    (folder / "retry.patch").write_text(PATCH)
    (folder / "eval.log").write_text(
        "".join(f"step {n}: loss {1 / n:.4f}\n" for n in range(1, 999))
    )
    model = write(folder / "model.bin", 3_000_000)
    for number in range(60):
        write(folder / f"samples/{number}.bin")
    some = [str(folder / name) for name in ("retry.patch", "loss.png", "eval.log", "model.bin")]
    held = gpu.call(
        "send", to="pm@studio", body="**Run 48** is done.", attach=[str(folder)], wait=30
    )["id"]
    report = studio.call("send", to="user", body=REPORT, attach=some)["id"]
    studio.call("send", to="codex@laptop", body="The weights.", attach=[model])
    with closing(http_client(studio)) as web:
        number = web.get(f"/mail/{held}").headers["location"].removeprefix("/mail/")
    files = f"/mail/{number}/files"
    return {
        "case": f"/?m={number}",
        "report": f"/mail/{report}",
        "files": files,
        "file": f"{files}/3",
    }


def fill(studio, gpu, laptop):
    pair(studio, gpu, accept=(False, True))
    pair(studio, laptop, accept=(False, True))
    gpu.call("peers.set", name="studio", admin=True)
    pm, trainer, codex = studio.client("pm"), gpu.client("trainer"), laptop.client("codex")
    for branch in ("retry-backoff", "queue-limits"):
        pm.ask("tester", f"Run the suite on {branch}.", wait=30)
        pm.ask("reviewer", f"Review {branch} before it merges.", wait=30)
    pm.send("linter", "Check the style of queue-limits.")
    pm.send("deployer", "Publish the docs site.")
    asked = pm.send("trainer@gpu-box", "Retrain the ranker on this week's data. Is 48 any better?")
    trainer.send("deployer@studio", REQUEST, priority="P1", reply_to=asked.id)
    codex.send("reviewer@studio", "Can you review the retry patch? It touches the queue's locking.")
    gpu.client("evals").send(
        "pm@studio", "Nightly evals: 3 of 120 prompts regressed, all in French."
    )
    codex.call("task", to="tester@studio", body="Bisect the flaky test_reconnect on main.")
    laptop.client("docs").send("pm@studio", "The install page is out of date. May I rewrite it?")
    codex.send("user@studio", "I need a decision: keep Python 3.11 support in the next release?")
    gpu.call("agents.set", name="trainer", status="busy")
    pm.send("user", "The release notes are ready for you to read.")
    pm.call("task", to="evals@gpu-box", body="Score checkpoint 48 on the long-context suite.")
    pm.call("every", schedule="30m", to="pm", body="Check on the training run.")
    pm.call("watch", kind="file", params={"path": "/srv/models/ranker-49/READY"})
    project = studio.home / "release.yaml"
    project.write_text("name: release\ntask: Ship 2.4.\nagents:\n  lead: {}\n")
    studio.call("project.add", file=str(project))
    studio.call("project.start", name="release")
    report = "2.4 is tagged and built. All 412 tests pass, and the changelog is written."
    studio.client("release/lead").call("submit", report=report)
    trainer.send("uploader", "Push checkpoint 48 to the public bucket.")
    trainer.send("sweeper", "Sweep the learning rate.")
    gpu.client().run(["sh", "-c", "echo 'CUDA out of memory' >&2; exit 1"], name="fine-tune")
    laptop.down()
    eventually(lambda: not studio.sees(laptop))
    pm.send_many("codex@laptop", ["Rebase on main when you are back.", "Then update the docs."])


def hand_out(desk, farm, modules=("lexer", "parser", "checker", "emitter", "linker", "runtime")):
    """A night's work, half done. Returns the ids of tasks that are in each state."""
    pair(desk, farm)
    eventually(lambda: len([e for e in desk.call("agents")["items"] if e["role"] == "dev"]) == 3)

    def give(body, to="any:dev", **terms):
        return desk.call("task", to=to, body=body, queue=to == "any:dev", **terms)["id"]

    def reaches(task, state):
        eventually(lambda: desk.call("tasks.show", id=task)["state"] == state)

    def finish(task, **how):
        eventually(lambda: "run" in farm.call("tasks.show", id=task) or None)
        farm.call("done", run=task, **how)
        reaches(task, "blocked" if how.get("blocked") else "done")

    ports = [give(f"Port the {each} to the new syntax tree.") for each in modules]
    stalled = give("Make the nightly build green.", "ci@farm")
    gather = give("Merge the ports, and run the whole suite.", after=[*ports, stalled])
    (patch := desk.home.parent / "retry.patch").write_text(PATCH)
    eventually(lambda: len(farm.call("tasks", taken=True)["items"]) == 4)
    finish(ports[0], report=REPORT.partition("\n\n1.")[0], attach=[str(patch)])
    finish(ports[1], report="Must it still read **version 1** files?", blocked=True)
    reaches(stalled, "stalled")
    return {"done": ports[0], "blocked": ports[1], "stalled": stalled, "waiting": gather}


def open_work(browser, desk, look):
    page = open_page(browser, desk, look)
    page.get_by_role("link", name="Work").first.click()
    page.wait_for_selector("#liveness.is-live")
    return page


def every_task(browser, desk, farm, folder):
    hand_out(desk, farm, [f"module {number}" for number in range(19)])
    for look, node in [*((look, desk) for look in LOOKS), ("light", farm)]:
        page = open_work(browser, node, look)
        for state in ("all", "done", "blocked", "stalled", "waiting")[: 5 if node is desk else 2]:
            if state != "all":
                page.locator(f"tr:has(.is-{state}) a").first.click()
                page.wait_for_selector("#asked")
            page.screenshot(path=folder / f"{look}-{node.name}-{state}.png", full_page=True)
            page.goto(f"{address_of(link_to(node))}/work")
        page.close()


def open_page(browser, node, look):
    width, height, scheme = LOOKS[look]
    page = browser.new_page(viewport={"width": width, "height": height}, color_scheme=scheme)
    page.goto(link_to(node))
    page.wait_for_selector("#liveness.is-live")
    page.wait_for_selector("#asking", state="detached")
    return page


def every_page(browser, studio, gpu, fresh, folder):
    run = next(e for e in studio.call("activations")["items"] if e["agent"] == "reviewer")
    held = studio.call("held")["items"][0]
    further = {"run": f"/activity/{run['id']}", "thread": f"/mail/{held['id']}", "write": "/write"}
    further |= send_files(studio, gpu)
    tours = [(studio, look, look, PAGES | further) for look in LOOKS]
    for node, look, prefix, pages in [*tours, (fresh, "light", "empty", PAGES)]:
        page = open_page(browser, node, look)
        for name, path in pages.items():
            page.goto(address_of(link_to(node)) + path)
            page.wait_for_selector("#liveness.is-live")
            page.screenshot(path=folder / f"{prefix}-{name}.png", full_page=look != "phone")
        page.close()
    page = open_page(browser, studio, "light")
    for name, keys in {"help": "?", "accept": "t", "bulk": "*D"}.items():
        eventually(lambda: page.evaluate("import('/static/held.js').then(h => h.isSettled())"))
        page.keyboard.type(keys)
        page.screenshot(path=folder / f"dialog-{name}.png")
        page.keyboard.press("Escape")


def main(folder=None):
    with tempfile.TemporaryDirectory() as homes, ExitStack() as stack:
        nodes = [Node(name, Path(homes, name)) for name in NODES]
        for node in nodes:
            stack.callback(node.close)
            node.configure(NODES[node.name])
            node.up()
        fill(*nodes[:3])
        browser = stack.enter_context(chromium())
        if folder:
            every_page(browser, nodes[0], nodes[1], nodes[3], Path(folder))
            every_task(browser, *nodes[4:], Path(folder))
        else:
            page = open_page(browser, nodes[0], "light")
            page.set_viewport_size({"width": 1240, "height": 1160})
            page.screenshot(path=PICTURE)
            hand_out(*nodes[4:])
            page = open_work(browser, nodes[4], "light")
            page.set_viewport_size({"width": 1240, "height": 800})
            page.screenshot(path=PICTURE.with_stem("console-work"))
        assert "Traceback" not in nodes[0].log, nodes[0].log


if __name__ == "__main__":
    main(*sys.argv[1:])
