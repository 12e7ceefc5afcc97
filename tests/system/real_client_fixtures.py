"""What the tests of the real clients share. Each module imports the fixtures that it uses."""

from contextlib import closing

import pytest

from tests.real_clients import RealClient, sealed_off


@pytest.fixture(scope="module", autouse=True)
def no_network(tmp_path_factory):
    with sealed_off(tmp_path_factory.mktemp("home")):
        yield


@pytest.fixture(scope="module")
def alpha(no_network, make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture(params=["claude", "codex"])
def client(request, tmp_path):
    with closing(RealClient(request.param, tmp_path / "client")) as client:
        yield client
