"""The Docker engine, through its SDK. Every call blocks, and fails with a `MeshpostError`."""

import os
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import docker
import requests
import urllib3
from docker.context import ContextAPI
from docker.errors import APIError, DockerException, NotFound
from docker.utils.socket import STDERR, SocketError, frames_iter

from meshpost.errors import MeshpostError
from meshpost.text import quoted

CALL_TIMEOUT = 60  # Seconds, for a call that waits for no container and no registry.
LONGEST_REASON = 500
STEPS = 10  # Lines for one layer's download, at most.

_CONFLICT, _CONFLICT_PAUSE = 409, 0.05


class NameTaken(MeshpostError):
    """Another container has that name."""


class Created(NamedTuple):
    container: str
    warnings: list[str]  # Such as that it discarded a limit which it cannot enforce.


class Attachment:
    """A connection to a container's stdin, or to its stdout and stderr."""

    def __init__(self, attached: Any) -> None:
        self._attached = attached
        # The SDK returns the socket itself with TLS, and otherwise a file that only reads it.
        self._socket: socket.socket = getattr(attached, "_sock", attached)
        self._socket.settimeout(None)

    def feed(self, data: bytes) -> None:
        """Send all of stdin, and its end. The container need not read it."""
        with suppress(OSError):
            self._socket.sendall(data)
            self._socket.shutdown(socket.SHUT_WR)

    def drain(self) -> None:
        """To this process's own stdout and stderr."""
        with suppress(OSError, SocketError):
            for stream, data in frames_iter(self._socket, tty=False):
                own = (sys.stderr if stream == STDERR else sys.stdout).buffer
                own.write(data)
                own.flush()


class Engine:
    """`address` is a value of DOCKER_HOST; an empty one means the current Docker context's."""

    def __init__(self, address: str) -> None:
        self._where = address or "its usual socket, or that of the current Docker context"
        self._pulls: list[requests.Response] = []
        self._closed = False
        with self.trying("connect"):
            environment = {**os.environ, "DOCKER_HOST": address}
            self.api = docker.from_env(environment=environment, timeout=CALL_TIMEOUT).api
        self.api.hooks["response"].append(self._notice_pull)
        path = getattr(self.api.get_adapter(self.api.base_url), "socket_path", None)
        self.address = f"unix://{path}" if path else address  # With the context looked up.

    def close(self) -> None:
        """Any thread may call it. It also ends a pull, which the engine then gives up."""
        self._closed = True
        for response in self._pulls:
            with suppress(OSError, RuntimeError, ValueError):  # It had ended.
                response.raw.shutdown()
        self.api.close()

    @contextmanager
    def trying(self, what: str, advice: str = "") -> Iterator[None]:
        try:
            yield
        except APIError as error:
            raise refusal(what, str(error.explanation or error), advice) from None
        except (DockerException, OSError, urllib3.exceptions.HTTPError) as error:
            cause: BaseException = error
            while deeper := cause.__cause__ or cause.__context__:
                cause = deeper
            if isinstance(cause, DockerException) and what != "connect":
                raise refusal(what, str(cause), advice) from None
            why = str(getattr(cause, "strerror", None) or cause)[:LONGEST_REASON].rstrip(".")
            raise MeshpostError(
                f"No Docker engine answers at {self._where}: {why}. Start Docker, and check "
                "DOCKER_HOST and that this user may use it."
            ) from None

    def own_user(self) -> str:
        """Who a container must run as for its files to be this process's."""
        with self.trying("describe itself"):
            rootless = "name=rootless" in (self.api.info().get("SecurityOptions") or ())
        return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"

    def has_image(self, image: str) -> bool:
        with self.trying(f"look for {quoted(image)}", "Check the image's name."):
            with suppress(NotFound):
                return bool(self.api.inspect_image(image))
            return False

    def pull(self, image: str) -> Iterator[dict[str, Any]]:
        """The engine's reports, until the image is there."""
        what = f"pull {quoted(image)}"
        advice = "Check the name and the network, and run `docker login` for a private image."
        with self.trying(what, advice):
            try:
                for report in self.api.pull(image, stream=True, decode=True):
                    if "error" in report:
                        raise refusal(what, report["error"], advice)
                    yield report
            finally:
                while self._pulls:
                    self._pulls.pop().close()

    def labelled(self, label: str, value: str) -> dict[str, dict[str, str]]:
        """The containers with that label, running or not, each with all its labels."""
        with self.trying("list its containers"):
            found = self.api.containers(all=True, filters={"label": f"{label}={value}"})
        return {each["Id"]: each["Labels"] for each in found}

    def create(self, name: str, config: dict[str, Any]) -> Created:
        with self.trying("make the container", "Check the agent's command and docker settings."):
            try:
                made = self.api.create_container_from_config(config, name)
                return Created(made["Id"], made.get("Warnings") or [])
            except APIError as error:
                if error.status_code == _CONFLICT:
                    raise NameTaken(f"A container is named {name}. Remove it.") from None
                raise

    def attach(self, container: str, *streams: str) -> Attachment:
        with self.trying("attach to the container"):
            wanted = dict.fromkeys(("stream", *streams), 1)
            return Attachment(self.api.attach_socket(container, wanted))

    def start(self, container: str) -> None:
        with self.trying("start the container", "Check the agent's docker settings."):
            self.api.start(container)

    def wait(self, container: str) -> int:
        with self.trying("follow the container"):
            return int(self.api.wait(container)["StatusCode"])

    def memory_of(self, container: str) -> tuple[int, bool]:
        """Its limit, or 0; and whether it ran out."""
        with self.trying("inspect the container"), suppress(NotFound):
            found = self.api.inspect_container(container)
            limit = found.get("HostConfig", {}).get("Memory")
            return limit or 0, bool(found.get("State", {}).get("OOMKilled"))
        return 0, False

    def signal(self, container: str, name: str) -> bool:
        """False if it was not running."""
        with self.trying("signal the container"), suppress(APIError):
            self.api.kill(container, name)
            return True
        return False

    def remove(self, container: str) -> None:
        """KILL it, and remove it with the volumes that its image asked for."""
        deadline = time.monotonic() + CALL_TIMEOUT
        with self.trying("remove the container"), suppress(NotFound):
            while True:
                try:
                    self.api.remove_container(container, force=True, v=True)
                    return
                except APIError as error:
                    # A conflict is another caller's removal, which has yet to finish.
                    if error.status_code != _CONFLICT or time.monotonic() > deadline:
                        raise
                time.sleep(_CONFLICT_PAUSE)

    def _notice_pull(self, response: requests.Response, **_: object) -> None:
        # The SDK gives out no way to end a pull.
        if "/images/create" in response.url:
            self._pulls.append(response)
            if self._closed:
                response.close()


def known_addresses() -> list[str]:
    """Of this user's engines, in use or not: any of them would give an agent the machine."""
    runtime = os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"
    found = [f"unix://{runtime}/docker.sock"]  # A rootless engine's.
    with suppress(Exception):  # The SDK raises that very class for a damaged context.
        found += [each.Host or "" for each in ContextAPI.contexts()]
    return found


def refusal(what: str, reason: str, advice: str = "") -> MeshpostError:
    reason = " ".join(reason.split())[:LONGEST_REASON].rstrip(".")
    return MeshpostError(f"Docker cannot {what}: {reason}. {advice}".strip())


def pull_lines(reports: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    """The engine's many reports on a pull, as a few lines."""
    shown: dict[str | None, str] = {}
    for report in reports:
        layer, line = report.get("id"), str(report.get("status", ""))
        detail = report.get("progressDetail") or {}
        if (total := detail.get("total", 0)) > 0:
            line += f" {detail.get('current', 0) * STEPS // total * 100 // STEPS}%"
        if line and shown.get(layer) != line:
            shown[layer] = line
            yield f"{layer}: {line}" if layer else line
