"""The console's pages with 100,000 stored and 10,000 held messages, and delivery beside it."""

import re
import statistics
from contextlib import closing
from functools import partial

from tests.benchmarks.bench import BODY, Figure, nodes, percentile, timed
from tests.browser import address_of, chromium, http_client, link_to
from tests.system.harness import SHOUT, eventually

CONFIG = {
    "agents": {"archive": {}, "guarded": {}, "sink": {}, "shout": SHOUT},
    "policy": [{"to": "guarded", "action": "hold"}],
}
ACTIVATIONS = 60  # On both nodes: more than a page.
LOADS = 40  # Of each page on each node, in turns, so that both meet the same noise.
ROUNDS, SENDS, STREAMED, BATCH = 3, 400, 5_000, 250


def fill(node, stored, held):
    with node.client("source") as source:
        for to, count in (("archive", stored), ("guarded", held)):
            for start in range(0, count, 1_000):
                some = range(start, min(start + 1_000, count))
                source.send_many(to, [f"Report number{n} {BODY}"[:1024] for n in some])
        source.send_many("shout", ["hello"] * ACTIVATIONS)
    eventually(lambda: len(node.call("activations")["items"]) == ACTIVATIONS, timeout=300)
    node.call("search", query="report")  # It returns once all of it is in the index.


def pages(node, web):
    held = re.findall(r'data-number="(\d+)"', web.get("/").text)
    run = node.call("activations")["items"][0]["id"]
    return {
        "held": "/",
        "held, second page": f"/?after={held[-1]}",
        "mesh": "/mesh",
        "activity": "/activity",
        "an activation": f"/activity/{run}",
        "mail": "/mail",
        "unread": "/mail?box=unread",
        "undelivered": "/mail?box=undelivered",
        "search, a common word": "/mail?q=report",
        "search, a rare word": '/mail?q="number7"',
        "a thread": f"/mail/{held[0]}",
        "write": "/write",
        "work": "/work",
    }


def compare(small, large):
    with closing(http_client(small)) as few, closing(http_client(large)) as many:

        def load(web, path):
            return timed(lambda: web.get(path).raise_for_status())

        in_small = pages(small, few)
        for name, path in pages(large, many).items():
            pairs = [(load(few, in_small[name]), load(many, path)) for _ in range(LOADS)]
            base, full = map(statistics.median, zip(*pairs, strict=True))
            label = f"{name}: {full * 1000:.1f} ms against {base * 1000:.1f}"
            yield Figure(label, full / base, "times", at_most=3)


def delivery(alpha, beta):
    """The seconds that each single send took to be delivered, and a stream's messages a second."""
    with alpha.client("source") as source, beta.client("sink") as sink:
        send = partial(source.call, "send", to="sink@beta", body=BODY, wait=30)
        waits = [timed(send) for _ in range(SENDS)]
        drain(sink, SENDS)

        def stream():
            for _ in range(STREAMED // BATCH):
                source.send_many("sink@beta", [BODY] * BATCH)
            drain(sink, STREAMED)

        return waits, STREAMED / timed(stream)


def drain(sink, count):
    while count:
        ids = [message.id for message in sink.receive(limit=BATCH, wait=30)]
        assert ids, f"{count} never came"
        sink.ack(ids)
        count -= len(ids)


def watched(alpha, beta):
    """With Chromium on the held queue and on the list of mail, which each delivery changes."""
    waits, rates = {False: [], True: []}, {False: [], True: []}
    with chromium() as browser:
        for is_open in (False, True) * ROUNDS:
            with browser.new_context() as window:
                for path in ("/", "/mail") if is_open else ():
                    page = window.new_page()
                    page.goto(link_to(beta))
                    page.goto(address_of(link_to(beta)) + path)
                    page.wait_for_selector("#liveness.is-live")
                some, streamed = delivery(alpha, beta)
            waits[is_open] += some
            rates[is_open].append(streamed)
    closed, opened = (percentile(waits[each], 99) * 1000 for each in (False, True))
    yield Figure("Delivery at the 99th percentile, with no page open", closed, "ms")
    yield Figure("  with two pages open", opened, "ms", at_most=round(closed + 25))
    yield Figure("The longest delivery, with no page open", max(waits[False]) * 1000, "ms")
    yield Figure("  with two pages open", max(waits[True]) * 1000, "ms", at_most=250)
    share = statistics.median(rates[True]) / statistics.median(rates[False])
    yield Figure("Throughput with two pages open", share, "of closed", at_least=0.7)


def measure():
    with nodes(alpha=CONFIG, beta=CONFIG) as (alpha, beta):
        fill(alpha, 100, 100)
        fill(beta, 100_000, 10_000)
        yield from compare(alpha, beta)
        yield from watched(alpha, beta)
