"""A message's files, and Markdown, in the console: in real Chromium and over plain HTTP."""

import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from meshpost.units import MIB
from tests.browser import address_of, chromium, http_client, link_to
from tests.files.samples import sha256, write, write_png
from tests.system.harness import TIMEOUT, eventually, pair

SCRIPT = "<script>localStorage.ran = 1</script>"
SVG = f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>'
RULES = [
    {"to": "sized", "largerThan": "1m", "action": "hold"},
    {"to": "plain", "attachments": True, "action": "hold"},
]


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    config = {"agents": {"sized": {}, "plain": {}}, "policy": RULES}
    alpha, beta = make_shared_node("alpha", config), make_shared_node("beta")
    pair(alpha, beta, accept=(False, True))
    return alpha, beta


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, nodes):
    """A script's fault, a breach of the policy or a request to another host fails the test."""
    page, faults, link = browser.new_page(), [], link_to(nodes[0])
    nodes[0].call("deny", all=True)
    page.set_default_timeout(TIMEOUT * 1000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
    page.on("request", lambda r: r.url.startswith(address_of(link)) or faults.append(r.url))
    page.goto(link)
    page.open = lambda path: page.goto(address_of(link) + path)
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def web(nodes):
    with closing(http_client(nodes[0])) as client:
        yield client


def send(node, to="user@alpha", body="", attach=(), wait=30):
    return node.call("send", to=to, body=body, attach=list(map(str, attach)), wait=wait)["id"]


def place(web, sent):
    return web.get(f"/mail/{sent}").headers["location"]


def test_held_files_can_be_looked_at_before_any_agent_has_them(page, nodes, tmp_path):
    (patch := tmp_path / "fix.patch").write_text(f"@@ -1 +1 @@\n-old\n+{SCRIPT}\u202e\n")
    (log := tmp_path / "log").write_text("a line\n" * 6_000 + "the end\n")
    model = write(tmp_path / 'ünï "model";\u202enib.exe', MIB)
    send(nodes[1], body="**See**", attach=[patch, write_png(tmp_path / "plot.png"), log, model])
    expect(page.locator(".content > .text")).to_have_text("**See**")
    expect(page.locator(".contents .rest")).to_contain_text("KiB more is not shown")
    expect(page.locator("#queue .clip")).to_have_count(1)
    expect(added := page.locator(".diff-added")).to_have_text(f"+{SCRIPT}⟨U+202E⟩")
    colour = "each => getComputedStyle(each).color"
    assert added.evaluate(colour) != page.locator(".diff-removed").evaluate(colour)
    expect(page.locator(".contents img")).to_have_js_property("naturalWidth", 480)
    with page.expect_download() as started:
        page.get_by_label(re.compile("Download ünï.*⟨U.202E⟩nib.exe")).click()
    assert started.value.suggested_filename == "ünï _model_;_nib.exe"
    assert started.value.path().read_bytes() == Path(model).read_bytes()

    page.get_by_role("link", name="log", exact=True).click()
    expect(page.locator("h1")).to_have_text("log")
    page.get_by_role("link", name="Read on").click()
    expect(page.locator(".text")).to_contain_text("the end")
    assert not (nodes[0].home / "attachments").exists()
    page.get_by_role("link", name="The held message").click()
    page.get_by_role("button", name="Approve", exact=True).click()
    expect(page.locator("#summary")).to_have_text("1 unread message")


def test_html_and_svg_are_shown_as_text_and_never_opened(page, nodes, tmp_path):
    (tmp_path / "a.html").write_text(SCRIPT)
    (tmp_path / "b.svg").write_text(SVG)
    (tmp_path / "c.html").write_text("GIF89a" + SCRIPT)
    page.open(f"/mail/{send(nodes[0], attach=sorted(tmp_path.glob('?.*')))}")
    expect(page.locator(".contents .text")).to_have_text([SCRIPT, SVG])
    for path in ("0/download", "1/download", "2/download", "2/image"):
        with page.expect_download():
            page.evaluate("url => { location.href = url }", f"{page.url}/files/{path}")
    assert page.evaluate("localStorage.ran") is None


def test_a_body_is_markdown_once_it_is_approved_and_its_source_is_a_click_away(page, nodes):
    body = f"# Done\n| n |\n| -: |\n| 1 |\n\n![p](http://127.0.0.1:9/p.png) {SCRIPT}"
    sent = send(nodes[1], body=body)
    page.open(f"/mail/{sent}")
    expect(page.locator(".open .text")).to_have_text(body)
    nodes[0].call("approve", ids=[sent])
    expect(page.locator(".markdown h1")).to_have_text("Done")
    expect(page.locator(".markdown td")).to_have_css("text-align", "right")
    expect(page.locator(".markdown")).to_contain_text(SCRIPT)
    expect(page.locator("main img, main script")).to_have_count(0)
    page.get_by_role("link", name="Source").click()
    expect(page.locator(".text.code")).to_have_text(body)


def test_a_project_s_report_is_markdown(nodes, web, tmp_path):
    (file := tmp_path / "release.yaml").write_text("name: release\ntask: Go.\nagents: {lead: {}}")
    nodes[0].call("project.add", file=str(file))
    nodes[0].call("project.start", name="release")
    nodes[0].client("release/lead").call("submit", report="**Shipped**")
    for path in ("/work", "/work/release"):
        assert "<strong>Shipped</strong>" in web.get(path).text
    assert "**Shipped**" in web.get("/work/release?start=0").text


def test_a_file_s_bytes_are_only_ever_a_sandboxed_download(nodes, web, tmp_path):
    (svg := tmp_path / "a.svg").write_text(SVG)
    files = place(web, send(nodes[0], attach=[svg, write_png(tmp_path / "b.html")])) + "/files"
    binary = "application/octet-stream"
    for path, kind in {"0/download": binary, "1/download": binary, "1/image": "image/png"}.items():
        headers = web.get(f"{files}/{path}").headers
        assert (headers["content-type"], headers["x-content-type-options"]) == (kind, "nosniff")
        assert headers["content-disposition"].startswith("attachment; ")
        assert "sandbox;" in headers["content-security-policy"]
    for path, status in {"0/image": 404, "2": 404, "2/download": 404, "-1": 400}.items():
        assert web.get(f"{files}/{path}").status_code == status
    with closing(http_client(nodes[0], signed_in=False)) as stranger:
        assert stranger.get(f"{files}/0/download").status_code == 401


def test_a_long_list_is_paged_and_a_lost_file_says_so(nodes, web, tmp_path):
    paths = [write(tmp_path / f"tree/{number:03}") for number in range(120)]
    message = place(web, send(nodes[0], attach=[tmp_path / "tree"]))
    (nodes[0].home / "files/blobs" / sha256(paths[0])).unlink()
    shown = web.get(message).text
    assert "110 more files" in shown and "missing from this disk" in shown
    assert "meshpost doctor" in web.get(f"{message}/files/0/download").text
    names, query = [], [""]
    while query:
        text = web.get(f"{message}/files{query[0]}").text
        names += re.findall(r">tree/(\d+)<", text)
        query = re.findall(r'href="([^"]*)" rel="next"', text)
    assert list(map(int, names)) == list(range(120))


def test_a_large_file_is_streamed_and_let_go_when_its_reader_leaves(nodes, web, tmp_path):
    with (big := tmp_path / "big").open("wb") as file:
        file.truncate(128 * MIB)
    url, daemon = place(web, send(nodes[0], attach=[big])) + "/files/0/download", nodes[0].daemon
    before = daemon.memory_info().rss
    with web.stream("GET", url) as answer:
        seen = [(len(piece), daemon.memory_info().rss) for piece in answer.iter_bytes(4 * MIB)]
    assert sum(size for size, _ in seen) == 128 * MIB
    assert max(memory for _, memory in seen) < before + 32 * MIB
    with web.stream("GET", url) as answer:
        next(answer.iter_bytes())
    eventually(lambda: not [each for each in daemon.open_files() if "/blobs/" in each.path])
    assert "Traceback" not in nodes[0].log


def test_always_accept_names_a_rule_that_is_about_files_or_size(nodes, web, tmp_path):
    small, large = write(tmp_path / "small"), write(tmp_path / "large", 2 * MIB)
    for to, files, rule in [
        ("sized", [small], []),
        ("sized", [large], ["1"]),
        ("plain", [], []),
        ("plain", [small], ["2"]),
    ]:
        number = place(web, send(nodes[1], f"{to}@alpha", "x", files)).removeprefix("/mail/")
        assert re.findall(r"Rule (\d) will go on", web.get(f"/?m={number}").text) == rule


def test_both_ends_show_how_far_a_transfer_has_got(make_node, tmp_path):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    with (big := tmp_path / "big").open("wb") as file:
        file.truncate(256 * MIB)
    sent = send(alpha, "user@beta", attach=[big], wait=0)
    eventually(lambda: alpha.call("outbox")["items"][0]["progress"]["done"])
    beta.kill()
    eventually(lambda: not alpha.sees(beta))
    done = alpha.call("outbox")["items"][0]["progress"]["done"]
    bar = f'<progress value="(\\d+)" max="{256 * MIB}"'
    with closing(http_client(alpha)) as web:
        for path in ("/mail", "/mail?box=undelivered", place(web, sent)):
            assert re.findall(bar, web.get(path).text) == [str(done)]
    alpha.down()
    with closing(http_client(beta.up())) as web:
        [arrived] = re.findall(bar, web.get("/mail").text)
    assert done <= int(arrived) < 256 * MIB
