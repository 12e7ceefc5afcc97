"""A stream to a peer's node through an ssh process, which ends with the stream or this node."""

import os
import socket
import subprocess

import trio

from mesh.peers.ssh_routes import LINK, LINK_BEGINS, SshRoute
from meshpost.errors import MeshpostError
from meshpost.text import printable, shortened
from meshpost.units import KIB

LOGIN_TIME = 30  # Seconds.
TIME_TO_END = 1
KEPT_STDERR = 4 * KIB
MAX_COMPLAINT = 300  # Characters.
NEEDS_KEY = "the node cannot type a password or a passphrase"

# ssh reads and writes the socket that is this shell's stdout. The shell's stdin ends when the node
# lets go of it, even by being killed, and the shell then ends ssh and all that ssh has started.
_KEEPER = '"$@" <&1 & exec >&- 2>&-; read _; kill -KILL $!; wait; kill -KILL 0'


class SshStream(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream, keeper: trio.Process) -> None:
        self._stream, self._keeper = stream, keeper

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        with trio.move_on_after(TIME_TO_END) as scope:
            scope.shield = True
            for each in filter(None, (self._stream, self._keeper.stdin, self._keeper.stderr)):
                await each.aclose()
            await self._keeper.wait()
        await trio.lowlevel.checkpoint()

    async def await_node(self) -> None:
        """Skip what the login prints. Raises with ssh's own words if the node is not reached."""
        said, stderr = bytearray(), self._keeper.stderr
        assert stderr

        async def listen() -> None:
            async for data in stderr:
                said[:] = (said + data)[-KEPT_STDERR:]

        seen = b""
        with trio.move_on_after(LOGIN_TIME) as login:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(listen)
                # The host's node waits for our handshake, so nothing follows the mark.
                while not seen.endswith(LINK_BEGINS) and (data := await self.receive_some()):
                    seen = seen[-len(LINK_BEGINS) :] + data
                has_begun = seen.endswith(LINK_BEGINS)
                tasks.cancel_scope.deadline = trio.current_time() + TIME_TO_END * (not has_begun)
        if login.cancelled_caught:
            raise MeshpostError(f"no answer in {LOGIN_TIME} s")
        if not has_begun:
            why = last_words(said.decode(errors="replace")) or "it ended, and did not say why"
            raise MeshpostError(f"{why}, and {NEEDS_KEY}" if "Permission denied (" in why else why)
        await stderr.aclose()  # Unread, it could fill, and stop ssh.


async def open_ssh(route: SshRoute) -> SshStream:
    ours, theirs = socket.socketpair()
    transport = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
    with theirs:
        try:
            keeper = await trio.lowlevel.open_process(
                ["/bin/sh", "-c", _KEEPER, "sh", *route.words(LINK)],
                stdin=subprocess.PIPE,
                stdout=theirs,
                stderr=subprocess.PIPE,
                start_new_session=True,  # So it has no terminal to ask for a password on.
                cwd=route.folder if os.access(route.folder, os.X_OK) else "/",
                env=_environment(route),
            )
        except BaseException:
            transport.socket.close()
            raise
    stream = SshStream(transport, keeper)
    try:
        await stream.await_node()
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream


def last_words(stderr: str) -> str:
    """The last line, which follows any banner."""
    last = stderr.strip().rpartition("\n")[2].strip()
    last = last.removeprefix("ssh: ").removeprefix("meshpost: ")
    return shortened(printable(last), MAX_COMPLAINT).rstrip(".")


def _environment(route: SshRoute) -> dict[str, str]:
    env = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
    if route.path:
        env["PATH"] = route.path
    # An agent's socket lasts for one login. After that, the node's own may be newer.
    if route.agent_socket and _answers(route.agent_socket):
        env["SSH_AUTH_SOCK"] = route.agent_socket
    return env


def _answers(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError:
            return False
    return True
