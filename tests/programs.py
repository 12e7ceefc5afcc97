"""Outside programs that some tests drive."""

import os
import shutil
import sys

import pytest


def need(program):
    """The program's path. Without it a user's run skips the test, and CI on Linux fails it."""
    path = shutil.which(program)
    if path is None:
        missing(f"{program} is not installed")
    return path


def missing(reason):
    """For what is more than a program on PATH, such as a daemon that must answer."""
    if os.environ.get("CI", "").lower() == "true" and sys.platform == "linux":
        pytest.fail(f"{reason}, and CI must run every test", pytrace=False)
    pytest.skip(reason)
