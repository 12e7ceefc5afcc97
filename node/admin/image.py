"""Builds an image that has meshpost in it."""

import os
import re
from collections.abc import Callable
from contextlib import closing

from meshpost.text import quoted
from node.admin.image_context import build_context
from scheduler.runners.docker.engine import Engine, pull_lines, refusal

_COLOUR = re.compile(r"\x1b\[\d+m")  # The builder paints what a step writes to stderr.


def build(base: str, tag: str, progress: Callable[[str], None]) -> str:
    """Returns the image's id. `progress` gets what the engine says, a line at a time."""
    what = f"build {quoted(tag)} on {quoted(base)}"
    with closing(Engine(os.environ.get("DOCKER_HOST", ""))) as engine:
        if not engine.has_image(base):
            for line in pull_lines(engine.pull(base)):
                progress(line)
        context = build_context()
        with engine.trying(what, "Check --tag: it is NAME or NAME:TAG, in lower case."):
            for report in engine.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs={"BASE": base},
                network_mode="none",
                rm=True,
                forcerm=True,
                decode=True,
            ):
                if "error" in report:
                    advice = "The base needs Python 3.11 or later as python3, and room on the disk."
                    raise refusal(what, report["error"], advice)
                for line in _COLOUR.sub("", report.get("stream", "")).splitlines():
                    if line.strip():
                        progress(line)
            return str(engine.api.inspect_image(tag)["Id"])
