"""Real Chromium, and plain HTTP, signed in to a node's console."""

from contextlib import contextmanager

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.programs import need
from tests.system.harness import TIMEOUT


@contextmanager
def chromium(program=None):
    program = program or need("chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser
        browser.close()


def link_to(node):
    return node.call("console", listen="127.0.0.1:0")["url"]


def address_of(link):
    return link.partition("/sign-in")[0]


def http_client(node, signed_in=True):
    """It sends the console's own Origin, as a browser on one of its pages would."""
    address = address_of(link := link_to(node))
    client = httpx.Client(
        base_url=address, headers={"origin": address}, timeout=TIMEOUT, trust_env=False
    )
    if signed_in:
        assert client.get(link).status_code == 303
    return client
