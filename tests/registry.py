"""A registry on loopback with one small image, for the real engine to pull."""

import gzip
import hashlib
import io
import json
import re
import secrets
import select
import subprocess
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import docker

MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _layer():
    """This machine's /bin/echo with its libraries, and a file that makes the layer a new one."""
    linked = subprocess.run(["ldd", "/bin/echo"], capture_output=True, text=True).stdout
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w", dereference=True) as archive:
        for path in ["/bin/echo", *re.findall(r"/\S+", linked)]:
            archive.add(path)
        archive.addfile(tarfile.TarInfo(secrets.token_hex(8)))
    return data.getvalue()


class Registry(ThreadingHTTPServer):
    """While `flowing` is clear, the layer's download crawls until the engine hangs up."""

    def __init__(self, engine):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.engine, self.image = engine, f"127.0.0.1:{self.server_port}/echo:one"
        self.flowing, self.stalled, self.abandoned = (threading.Event() for _ in range(3))
        self.flowing.set()
        plain = _layer()
        self.layer = gzip.compress(plain, 1)
        rootfs = {"type": "layers", "diff_ids": [_digest(plain)]}
        system = {"os": "linux", "architecture": engine.version()["Arch"]}
        config = json.dumps({**system, "config": {}, "rootfs": rootfs}).encode()

        def entry(kind, blob):
            kind = f"application/vnd.docker.{kind}"
            return {"mediaType": kind, "size": len(blob), "digest": _digest(blob)}

        manifest = {
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": entry("container.image.v1+json", config),
            "layers": [entry("image.rootfs.diff.tar.gzip", self.layer)],
        }
        blobs = [config, self.layer, json.dumps(manifest).encode()]
        self.files = {"": b"{}", "one": blobs[-1]} | {_digest(blob): blob for blob in blobs}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        with suppress(docker.errors.NotFound):
            self.engine.api.remove_image(self.image, force=True)


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # The engine tries TLS first.
        if self.rfile.peek(1)[:1].isalpha():
            super().handle()
        else:
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")

    def do_HEAD(self):
        body = self.server.files.get(self.path.rpartition("/")[2])
        self.send_response(404 if body is None else 200)
        self.send_header("Docker-Distribution-API-Version", "registry/2.0")
        self.send_header("Docker-Content-Digest", _digest(body or b""))
        self.send_header("Content-Type", MANIFEST)
        self.send_header("Content-Length", len(body or b""))
        self.end_headers()
        return body or b""

    def do_GET(self):
        body, registry = self.do_HEAD(), self.server
        if body == registry.layer and not registry.flowing.is_set():
            registry.stalled.set()
            # The engine drops a download only between two reads, so a byte comes now and then.
            with suppress(OSError):
                for byte in body:
                    if select.select([self.connection], [], [], 0.05)[0]:
                        break
                    self.wfile.write(bytes([byte]))
            registry.abandoned.set()
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass
