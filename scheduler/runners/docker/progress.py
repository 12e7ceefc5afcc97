"""Turns the engine's many reports on a pull into a few lines. No I/O."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

STEPS = 10  # Lines for one layer's download, at most.


def pull_lines(reports: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    shown: dict[str | None, str] = {}
    for report in reports:
        layer, line = report.get("id"), str(report.get("status", ""))
        detail = report.get("progressDetail") or {}
        if (total := detail.get("total", 0)) > 0:
            line += f" {detail.get('current', 0) * STEPS // total * 100 // STEPS}%"
        if line and shown.get(layer) != line:
            shown[layer] = line
            yield f"{layer}: {line}" if layer else line
