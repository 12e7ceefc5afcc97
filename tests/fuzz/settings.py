"""Files that people write or copy: node.yaml, a client's settings, NATS credentials, a backup."""

import base64
import binascii
import io
import json
import tempfile
import zipfile
from pathlib import Path

from meshpost.errors import MeshpostError
from meshpost.home import Home
from node.admin import archive
from node.agents.connect.settings_file import SettingsFile
from node.config.load import check
from node.config.nats import NatsSettings
from node.daemon.nats_login import read_login
from scheduler.config.stored import read_project
from tests.fuzz.parsers import or_none
from tests.fuzz.rules import check_error

NODE = b"""node:
  name: beta
  listen: 127.0.0.1:7411
  relay: yes
  nats: {url: "tls://a:1", size: 1G}
policy:
  - {from: "*@alpha", to: pm, action: accept, maxPriority: P1}
agents:
  pm: &base
    command: tr a-z A-Z
    reply: stdout
    tools: ["*", sentinels.cmd]
  qa:
    <<: *base
    env: {A: b}
    docker: {image: a, network: none}
"""
PROJECT = b"""name: shop
task: Build it.
channels: ["#news"]
agents:
  dev: {client: {name: acp, path: a, args: [b]}, role: coder, timeoutMs: 5m, cwd: ~}
  pm:
    prompt: |
      You are {{agent.name}}.
    model: anthropic:claude
"""
STORED = {"name": "shop", "channels": ["#news"], "agents": {"dev": {"command": ["a"], "tools": []}}}
COMMENTED = (
    b'\xef\xbb\xbf{\r\n  // Ours.\r\n  "hooks": {"a": [1, /* b */ {"c": "//"}]}, "x": 1\r\n}'
)
TOML = b'# Mine.\nx = 1\n[hooks]\na = [1, {c = "d"}]\n[hooks.b]\nc.d = 2\n'


def _credentials():
    packed = b"\x95\x00" + bytes(32)
    seed = base64.b32encode(packed + binascii.crc_hqx(packed, 0).to_bytes(2, "little"))
    return b"-----BEGIN-----\neyJa.b.c\n------END------\n" + seed.rstrip(b"=") + b"\n"


def _backup():
    manifest = json.dumps({"format": 2, "node": "beta", "madeAt": "2027"})
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as backup:
        backup.writestr(zipfile.ZipInfo(archive.MANIFEST), manifest)
        for name in (archive.KEY, archive.CONFIG, archive.DATABASE):
            backup.writestr(zipfile.ZipInfo(name), "text", zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def seeds():
    samples = [NODE, PROJECT, json.dumps(STORED).encode(), COMMENTED, TOML]
    return [bytes([kind]) + each for kind, each in enumerate([*samples, _credentials(), _backup()])]


def settings(data):
    """The first byte says which file it is."""
    names = ["node.yaml", "project.yaml", "stored", "a.json", "a.toml", "a.creds", "a.backup"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, names[sum(data[:1]) % len(names)])
        path.write_bytes(data[1:])
        READERS[path.suffix](path)


def _config(path):
    if filled := or_none(check, path):
        path.write_text(json.dumps(filled))
        assert check(path) == filled


def _stored(path):
    """Nothing that is stored may stop a node."""
    read_project("shop", path.read_text(errors="replace"), {"dev": "process"})


def _client_settings(path):
    """An edit keeps all else, or is refused."""
    if (file := or_none(SettingsFile, path, True)) is None:
        return
    for table in (file.data, file.data.get("hooks")):
        if isinstance(table, dict):
            table.pop("x", None)
            table["ours"] = {"words": ["a", "b"]}
    if content := or_none(lambda: file.content):
        path.write_bytes(content)
        assert SettingsFile(path, True).data["ours"] == {"words": ["a", "b"]}


def _login(path):
    given = NatsSettings.model_validate({"url": "unused", "credentials": str(path)})
    if login := or_none(read_login, given, {}):
        assert login.seed.encode() in path.read_bytes()


def _unpack(path):
    (staged := path.parent / "staged").mkdir()
    try:
        archive.unpack(path, Home(staged))
    except MeshpostError as error:
        check_error(str(error))
    assert set(path.parent.iterdir()) == {path, staged}


READERS = {".yaml": _config, "": _stored, ".creds": _login, ".backup": _unpack}
READERS |= dict.fromkeys((".json", ".toml"), _client_settings)
