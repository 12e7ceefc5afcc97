"""What holds for every test."""

import os

import pytest
import trio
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


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "error::meshpost.IgnoredArgument")


def pytest_itemcollected(item):
    if item.path.parent.name == "fuzz":  # They name odd arguments on purpose.
        item.add_marker(pytest.mark.filterwarnings("ignore::meshpost.IgnoredArgument"))


@pytest.fixture(autouse=True)
def no_real_node(monkeypatch, tmp_path_factory):
    """Whatever a test leaves out, it never reaches the node of the person who runs it."""
    for name in [name for name in os.environ if name.startswith("MESHPOST_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MESHPOST_HOME", str(tmp_path_factory.getbasetemp() / "unused-home"))


@pytest.fixture
async def world(nursery, autojump_clock, tmp_path, caplog):
    """Nodes in virtual time. A fault that one of them only logs still fails the test."""
    from tests.simulation.world import World

    # pytest-trio looks for a clock only among the test's own arguments.
    assert trio.lowlevel.current_clock() is autojump_clock, "name autojump_clock in the test"
    world = World(nursery, tmp_path)
    yield world
    assert [each.getMessage() for each in caplog.get_records("call") if each.exc_info] == []
    assert [node.overlaps for node in world.nodes.values() if node.overlaps] == []
