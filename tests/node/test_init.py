"""Making a home."""

import socket
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from envelope.endpoint import Endpoint
from meshpost.errors import BadInput, MeshpostError
from meshpost.home import Home
from node.admin import init
from node.admin.init import initialise
from node.config.load import load_node
from node.daemon.identity import default_name, read_seed


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "deep" / "home")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_home_is_private_and_holds_only_a_key_and_settings(home):
    initialise(home, "Alpha", "127.0.0.1:7000", ["a.example:1", "[::1]:2"])
    assert sorted(path.name for path in home.path.iterdir()) == ["node.key", "node.yaml"]
    assert (mode(home.path), mode(home.key)) == (0o700, 0o600)
    assert home.key.read_text() == read_seed(home).hex() + "\n"
    node = load_node(home.config).node
    assert (node.name, str(node.listen)) == ("alpha", "127.0.0.1:7000")
    assert node.advertise == [Endpoint("a.example", 1), Endpoint("::1", 2)]


def test_nothing_is_overwritten(home):
    initialise(home, "alpha", "none")
    before = home.key.read_bytes(), home.config.read_bytes()
    initialise(home, "beta", "127.0.0.1:1")
    assert (home.key.read_bytes(), home.config.read_bytes()) == before


def test_racing_callers_end_up_with_one_key(home):
    def seed(_):
        initialise(home, "alpha", "none")
        return read_seed(home)

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(seed, range(8)))) == 1


@pytest.mark.parametrize("name", ["null", "no", "007", "1.10", "-", "1e3", ".inf"])
@pytest.mark.parametrize("listen", ["None", "[::1]:7411"])
def test_values_that_yaml_could_misread_come_back_as_typed(home, name, listen):
    initialise(home, name, listen)
    node = load_node(home.config).node
    assert (node.name, str(node.listen)) == (name, listen)


def test_the_examples_in_the_first_file_are_valid_once_uncommented(home):
    initialise(home, "alpha", "none")
    lines = home.config.read_text().splitlines()
    examples = ("# agents:", "# policy:", "#   ", "  # advertise:")
    home.config.write_text(
        "\n".join(
            line.replace("# ", "", 1) if line.startswith(examples) else line for line in lines
        )
    )
    config = load_node(home.config)
    assert (list(config.agents), len(config.policy), len(config.node.advertise)) == (
        ["shout"],
        1,
        1,
    )


def test_a_default_port_that_is_taken_gives_way_to_a_later_one(home, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        busy = Endpoint(*taken.getsockname())
        monkeypatch.setattr(init, "DEFAULT_LISTEN", busy)
        initialise(home)
    assert busy.port < load_node(home.config).node.listen.port < busy.port + init.PORTS_TRIED


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("Ada's MacBook.local", "ada-s-macbook"),
        ("x" * 99, "x" * 64),
        ("", "node"),
        ("电脑", "node"),
    ],
)
def test_any_host_name_gives_a_valid_node_name(monkeypatch, host, name):
    monkeypatch.setattr(socket, "gethostname", lambda: host)
    assert default_name() == name


@pytest.mark.parametrize(
    "bad", [{"name": "a b"}, {"listen": "7411"}, {"advertise": ["0.0.0.0:1"]}, {"name": ".."}]
)
def test_a_bad_value_makes_nothing(home, bad):
    with pytest.raises(BadInput):
        initialise(home, **{"listen": "none", **bad})
    assert not home.path.parent.exists()


def test_a_shared_folder_is_not_made_private(home):
    home.path.mkdir(parents=True)
    home.path.chmod(0o1777)
    with pytest.raises(BadInput, match="shared folder"):
        initialise(home, listen="none")
    assert mode(home.path) == 0o1777


def test_a_database_without_its_key_gets_no_new_one(home):
    home.path.mkdir(parents=True)
    home.database.touch()
    with pytest.raises(MeshpostError, match=r"node\.key is missing.*backup"):
        initialise(home, listen="none")
    assert not home.key.exists()


@pytest.mark.parametrize("content", [b"", b"ab" * 31, b"ab" * 33, b"zz" * 32, b"\xff" * 32])
def test_a_damaged_key_is_reported_and_kept(home, content):
    initialise(home, listen="none")
    home.key.write_bytes(content)
    with pytest.raises(MeshpostError, match="damaged"):
        initialise(home)
    assert home.key.read_bytes() == content


def test_a_key_saved_by_an_editor_is_the_same_key(home):
    initialise(home, listen="none")
    seed = read_seed(home)
    home.key.write_text(f"\ufeff{seed.hex().upper()}\r\n\r\n")
    assert read_seed(home) == seed
