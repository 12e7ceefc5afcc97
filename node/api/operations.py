"""Every operation. Importing a module enters its own in the table."""

from node.api import (
    approving,
    doorbell,
    inspecting,
    pairing,
    receiving,
    remembering,
    roster,
    running,
    scheduling,
    sending,
    tasking,
    timing,
    toolpacks,
    tracking,
    watching,
)
from node.api.call import OPERATIONS

__all__ = [
    "OPERATIONS",
    "approving",
    "doorbell",
    "inspecting",
    "pairing",
    "receiving",
    "remembering",
    "roster",
    "running",
    "scheduling",
    "sending",
    "tasking",
    "timing",
    "toolpacks",
    "tracking",
    "watching",
]
