"""What holds for every test."""

import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.system.harness")

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "meshpost",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("meshpost")


@pytest.fixture(autouse=True)
def no_real_node(monkeypatch, tmp_path_factory):
    """Whatever a test leaves out, it never reaches the node of the person who runs it."""
    for name in [name for name in os.environ if name.startswith("MESHPOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MESHPOST_HOME", str(tmp_path_factory.getbasetemp() / "unused-home"))
