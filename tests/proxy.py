"""A loopback proxy that makes a connection slow, or ends TLS in front of a server."""

import socket
import threading
import time
from contextlib import suppress

from tests.system.harness import reserve_port

CHUNK = 4096


class Proxy:
    """`with Proxy(port) as proxy`. `up` and `down` are bits a second, to and from the server."""

    def __init__(self, target, up=None, down=None, tls=None):
        self.target, self.rates, self.tls = target, {"up": up, "down": down}, tls
        self.port, self._claim = reserve_port()
        self.connections, self.passed = 0, {"up": 0, "down": 0}
        self._sockets = [socket.create_server(("127.0.0.1", self.port))]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error):
        for each in (*self._sockets, self._claim):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def cut(self):
        """End every connection, and go on listening."""
        for each in self._sockets[1:]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                self._sockets.append(client := self._sockets[0].accept()[0])
                self.connections += 1
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with suppress(OSError):
            if self.tls:
                self._sockets.append(client := self.tls.wrap_socket(client, server_side=True))
            self._sockets.append(server := socket.create_connection(("127.0.0.1", self.target)))
            threading.Thread(target=self._pass, args=(server, client, "down"), daemon=True).start()
            self._pass(client, server, "up")

    def _pass(self, source, sink, way):
        with suppress(OSError):
            while data := source.recv(CHUNK if self.rates[way] else 64 * CHUNK):
                if rate := self.rates[way]:
                    time.sleep(len(data) * 8 / rate)
                sink.sendall(data)
                self.passed[way] += len(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
