"""The ssh that `pair` runs. It shares the user's terminal, so it can ask for a password there."""

import os
import selectors
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mesh.link.ssh import KEPT_STDERR
from mesh.peers.ssh_routes import PAIR, SshRoute
from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields
from meshpost.units import MINUTE, show_duration
from node.admin.pair import lines
from node.admin.pair.advice import why_it_ended

ANSWER_TIME = 3 * MINUTE  # A person may have to find a password.
TIME_TO_END = 2  # Seconds.
_PAUSE = 0.1


class Login:
    """`show` gets each line of stderr, where a login may say what it wants of the user."""

    def __init__(
        self, route: SshRoute, ssh: "subprocess.Popen[bytes]", show: Callable[[str], None]
    ) -> None:
        assert ssh.stdin and ssh.stdout and ssh.stderr
        self._route, self._ssh, self._show = route, ssh, show
        self._stdin, self._stdout, self._stderr = ssh.stdin, ssh.stdout, ssh.stderr
        self._said = ""
        self._heard = self._read_stdout()

    def tell(self, **fields: object) -> None:
        with suppress(BrokenPipeError):  # `hear` then says why it has ended.
            self._stdin.write(lines.line(**fields))

    def hear(self) -> Fields:
        self._deadline = time.monotonic() + ANSWER_TIME
        for fields in filter(None, map(lines.read, self._heard)):
            if error := fields.get("error", str):
                raise MeshpostError(f"On {self._route.host}: {error}")
            return fields
        raise MeshpostError(why_it_ended(self._route, self._ssh.wait(), self._said))

    def _read_stdout(self) -> Iterator[bytes]:
        """Until ssh ends. A shared connection that it leaves may keep its pipes open after that."""
        with selectors.PollSelector() as selector:
            partial = {}
            for pipe in (self._stdout, self._stderr):
                partial[selector.register(pipe, selectors.EVENT_READ).fd] = b""
            while True:
                has_ended = self._ssh.poll() is not None
                ready = selector.select(0 if has_ended else _PAUSE)
                if has_ended and not ready:
                    return
                if time.monotonic() > self._deadline:
                    raise self._too_slow()
                for key, _ in ready:
                    if not (data := os.read(key.fd, lines.MAX_LINE)):
                        selector.unregister(key.fd)
                    *whole, rest = (partial[key.fd] + (data or b"\n")).split(b"\n")
                    partial[key.fd] = rest[: lines.MAX_LINE]
                    if key.fileobj is self._stdout:
                        yield from whole
                    else:
                        self._pass_on(whole)

    def _pass_on(self, said: list[bytes]) -> None:
        for text in filter(None, (each.decode(errors="replace").rstrip() for each in said)):
            self._said = f"{self._said}\n{text}"[-KEPT_STDERR:]
            self._show(text)

    def _too_slow(self) -> MeshpostError:
        host = self._route.host
        return MeshpostError(
            f"{host} did not answer in {show_duration(ANSWER_TIME)}. Check that `ssh {host} true` "
            "ends by itself: a shell profile there may be waiting for input."
        )


@contextmanager
def log_in(route: SshRoute, show: Callable[[str], None]) -> Iterator[Login]:
    pipe = subprocess.PIPE
    with subprocess.Popen(route.words(PAIR), 0, stdin=pipe, stdout=pipe, stderr=pipe) as ssh:
        try:
            yield Login(route, ssh, show)
        finally:
            assert ssh.stdin
            ssh.stdin.close()
            for end in (ssh.terminate, ssh.kill):  # At SIGTERM it still restores the terminal.
                with suppress(subprocess.TimeoutExpired):
                    ssh.wait(TIME_TO_END)
                end()
