"""`node.nats` as people write it, and the files that it points to."""

import pytest
import yaml

from meshpost.errors import BadInput
from node.config.load import check, load_node
from node.daemon.nats_login import read_login


@pytest.fixture
def written(tmp_path):
    def write(nats):
        (tmp_path / "node.yaml").write_text(f"node:\n  nats: {nats}\n")
        return tmp_path / "node.yaml"

    return write


@pytest.mark.parametrize(
    ("nats", "urls"),
    [
        ("nats://a.test:1234", ["nats://a.test:1234"]),
        ("{url: 'TLS://A.test/'}", ["tls://a.test:4222"]),
        ("{url: 'a.test, b.test:5', tls: Yes}", ["nats://a.test:4222", "nats://b.test:5"]),
        ("{url: ['[::1]', '[::1]:5'], tokenFile: t}", ["nats://[::1]:4222", "nats://[::1]:5"]),
    ],
)
def test_servers_are_read_as_typed_and_config_check_loads_to_the_same(written, nats, urls):
    path = written(nats)
    settings = load_node(path).node.nats
    assert settings.url == urls
    path.write_text(yaml.safe_dump(check(path)))
    assert load_node(path).node.nats == settings


@pytest.mark.parametrize(
    ("nats", "advice"),
    [
        ("nats://me:hunter2@a.test", "out of the URL"),
        ("{url: 'nats://me:hunter2,x@a.test'}", "Write it like"),
        ("{url: 'https://a.test/hunter2'}", "Write it like"),
        ("{url: a.test, token: hunter2}", "tokenFile or tokenEnv"),
        ("{url: a.test, user: me, password: hunter2}", "passwordFile or passwordEnv"),
        ("{url: a.test, tokenEnv: $hunter2}", "name of an environment variable"),
        ("{url: a.test, user: me}", "needs a password"),
        ("{url: a.test, passwordEnv: P}", "needs a user"),
        ("{url: a.test, tokenEnv: T, credentials: c}", "Keep one"),
        ("{url: a.test, tls: {key: k}}", "Add `cert`"),
        ("{url: a.test, tls: }", "no value"),
        ("{url: a.test, name: a.b}", "a-z"),
        ("{url: a.test, size: 1k}", "at least"),
        ("{replicas: 3}", "missing"),
    ],
)
def test_a_bad_section_gets_advice_that_repeats_no_secret(written, nats, advice):
    with pytest.raises(BadInput, match=advice) as raised:
        load_node(written(nats))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("keys", "content", "advice"),
    [
        ("tokenFile: absent", b"", "cannot be read"),
        ("tokenFile: file", b"\r\n", "is empty"),
        ("tokenFile: file", "hunter2".encode("utf-16"), "not UTF-8"),
        ("credentials: file", b"hunter2", "no user's seed"),
        ("credentials: file", b"SU" + b"A" * 56, "damaged seed"),
        ("tls: {ca: file}", b"hunter2", "PEM certificate"),
        ("tls: {cert: file}", b"hunter2", "PEM certificate and its key"),
    ],
)
def test_a_bad_file_gets_advice_that_repeats_no_secret(written, tmp_path, keys, content, advice):
    (tmp_path / "file").write_bytes(content)
    settings = load_node(written(f"{{url: a.test, {keys}}}")).node.nats
    with pytest.raises(BadInput, match=advice) as raised:
        read_login(settings, {})
    assert "hunter2" not in str(raised.value)
