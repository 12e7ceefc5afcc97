"""What holds for every test."""

import os

import pytest

pytest.register_assert_rewrite("tests.system.harness")


@pytest.fixture(autouse=True)
def no_real_node(monkeypatch, tmp_path_factory):
    """Whatever a test leaves out, it never reaches the node of the person who runs it."""
    for name in [name for name in os.environ if name.startswith("MESHPOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MESHPOST_HOME", str(tmp_path_factory.getbasetemp() / "unused-home"))
