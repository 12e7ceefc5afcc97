"""A scripted model on loopback. It speaks Anthropic's API, and OpenAI's two.

    with ModelServer(Call("send", to="pm", body="Hi"), "Sent.") as model:
        ...  # Anthropic clients take model.url, and OpenAI clients model.url + "/v1".
        assert "Hi" in model.requests[1].text

An answer is text, a `Call`, a list of those, a `Stopped`, a `Raw`, a `Failure`, or a function from
the `Request` to one of these. A function may block: each request has a thread.
"""

import json
import secrets
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.model_dialects import CUT, DIALECTS, INPUT_TOKENS, OUTPUT_TOKENS, REFUSED

__all__ = [
    "CUT",
    "INPUT_TOKENS",
    "OUTPUT_TOKENS",
    "REFUSED",
    "Call",
    "Failure",
    "ModelServer",
    "Raw",
    "Request",
    "Stopped",
]


class Call:
    """A tool call. `send` also finds a tool that is offered as `mcp__meshpost__send`."""

    def __init__(self, name, /, **arguments):
        self.name, self.arguments = name, arguments


class Stopped:
    """An answer that is CUT or REFUSED after these parts."""

    def __init__(self, why, *parts):
        self.why, self.parts = why, list(parts)


@dataclass
class Raw:
    """A response in one server's own words."""

    status: int
    body: dict


@dataclass
class Failure:
    """An HTTP error. With the status 0 the connection is dropped instead."""

    status: int = 500
    message: str = "The script says to fail."
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict  # Names are in lower case.
    body: dict

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input") or []

    @property
    def text(self):
        """Every string of the conversation and its instructions, in order."""
        parts = [self.body.get("system"), self.body.get("instructions"), self.messages]
        return "\n".join(_strings(parts))

    @property
    def tools(self):
        """The names of the tools on offer. One in a namespace is `namespace.name`."""
        names = []
        for tool in self.body.get("tools") or []:
            name = tool.get("function", tool).get("name", tool.get("type"))
            inner = tool.get("tools")
            names += [f"{name}.{each['name']}" for each in inner] if inner else [name]
        return names

    def offered(self, name):
        longer = [each for each in self.tools if each.endswith((f"__{name}", f".{name}"))]
        return longer[0] if longer and name not in self.tools else name


class ModelServer:
    """Gives the answers of `script` in order, and then `otherwise` to every request."""

    def __init__(self, *script, otherwise="Done.", port=0):
        self.script, self.otherwise, self.requests = deque(script), otherwise, []
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", port), _Handler)
        self._http.model = self
        self.port = self._http.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()

    def will(self, *script):
        """Replace the script, and forget the requests so far."""
        with self._lock:
            self.script, self.requests = deque(script), []

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            answer = self.script.popleft() if self.script else self.otherwise
        while callable(answer):
            answer = answer(request)
        return answer

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        path = urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path not in DIALECTS:
            return self._fail(Failure(404, f"There is no {path}."))
        request = Request(path, {k.lower(): v for k, v in self.headers.items()}, json.loads(body))
        answer = self.server.model.answer(request)
        if isinstance(answer, Failure):
            return self._fail(answer)
        if isinstance(answer, Raw):
            return self._send(answer.status, "application/json", json.dumps(answer.body))
        why, answer = (answer.why, answer.parts) if isinstance(answer, Stopped) else (None, answer)
        parts = [_part(each, request) for each in (answer if type(answer) is list else [answer])]
        whole, events = DIALECTS[path](secrets.token_hex(8), request.body.get("model"), parts, why)
        if request.body.get("stream"):
            return self._send(200, "text/event-stream", "".join(map(_event, events)))
        return self._send(200, "application/json", json.dumps(whole))

    def do_GET(self):
        self._fail(Failure(404, f"There is no {self.path}."))

    def _fail(self, failure):
        if failure.status:
            error = {"type": "error", "error": {"type": "api_error", "message": failure.message}}
            self._send(failure.status, "application/json", json.dumps(error), failure.headers)

    def _send(self, status, kind, text, headers=None):
        body = text.encode()
        with suppress(ConnectionError):  # A test may have ended the client.
            self.send_response(status)
            for pair in {
                "Content-Type": kind,
                "Content-Length": len(body),
                **(headers or {}),
            }.items():
                self.send_header(*pair)
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *args):
        pass


def _part(answer, request):
    if isinstance(answer, str):
        return answer
    return secrets.token_hex(8), request.offered(answer.name), answer.arguments


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
