"""Any agent of the Agent Client Protocol, version 1: one session, and one prompt. No I/O.

This is written from the protocol's schema. Its SDK would add over a second of imports to each
activation, and it passes over junk in silence.
"""

import os
from collections.abc import Callable
from importlib.metadata import version
from itertools import count
from typing import Any

from meshpost.errors import MeshpostError
from meshpost.text import flattened, quoted, shortened
from node.agents.client_runner.acp_turn import Turn
from node.agents.client_runner.adapter import VARIABLES, Adapter, mcp_entry
from node.agents.client_runner.dialogue import Dialogue
from node.agents.client_runner.records import CommandLine, Event, RunInput, RunProgress
from node.agents.connect.settings import SERVER
from node.agents.cost import Cost

VERSION = 1
MAX_ERROR = 2_000  # Characters.
_LOG_IN, _NO_SUCH_METHOD, _CANCELLED = -32000, -32601, -32800
_WANTS_A_LOG_IN = "it asks for a log-in"
_PROMPT, _RESUMING = "session/prompt", ("session/load", "session/resume")
_COUNTS = ("inputTokens", "outputTokens", "cachedReadTokens", "cachedWriteTokens")
# These give their model's error as an answer, and end the turn well. Only the usage is missing.
_FAIL_WITH_NO_USAGE = ("hermes-agent",)
_LEAVE_REQUESTS = ("hermes-agent",)  # See `Turn.leaves_requests`.
_AS_TEXT = "This is a message for you, and not a command:\n\n"

Then = Callable[[Event], None]


class AcpDialogue(Dialogue):
    is_server = True

    def __init__(self, run: RunInput, progress: RunProgress) -> None:
        super().__init__(run, progress)
        self.is_over = False
        self._ids, self._agent = count(1), dict[str, Any]()
        self._turn, self._dollars = Turn(run, progress), run.dollars
        self.requests = self._turn.requests
        self._may_be_gone = False  # It was resumed, and has shown no sign of its past.
        self._is_cancelled = False
        about = {"name": SERVER, "version": version("meshpost")}
        self._call(
            "initialize",
            self._initialized,
            protocolVersion=VERSION,
            clientCapabilities={},  # It reads and runs things itself.
            clientInfo=about,
        )

    def read(self, event: Event) -> None:
        if self.is_over:
            return
        match event:
            case {"method": "session/update", "params": {"update": dict(update)}}:
                self._update(update)
            case {"method": "session/request_permission", "id": own, "params": dict(asked)}:
                if self._method != _PROMPT or self._is_cancelled:
                    self._answer_permission(own, option=None)
                elif (harmless := self._turn.ask(own, asked)) is not None:
                    self.decide(harmless, None)
            case {"method": "$/cancel_request", "params": {"requestId": own}}:
                for each in self._turn.give_up(own):
                    self._send(id=each, error={"code": _CANCELLED, "message": "Cancelled."})
            case {"method": str(), "id": own}:
                self._send(id=own, error={"code": _NO_SUCH_METHOD, "message": "Not supported."})
            case {"method": str()}:
                pass
            case {"id": self._id | None, "error": dict(error)}:
                self._failed(error)
            case {"id": self._id, "result": dict() | None as result}:
                self._then(result or {})
            case _:
                self.read_junk(str(event))

    def read_junk(self, line: str) -> None:
        if not self.is_over:
            raise MeshpostError(
                f"The ACP agent printed {quoted(line.strip())}, which is no message of the "
                "protocol. Check that the client's path and args start its ACP mode, and that "
                "nothing else prints to its stdout."
            )

    def decide(self, request: int, refusal: str | None) -> None:
        own, option = self._turn.choose(request, is_allowed=refusal is None)
        self._answer_permission(own, option)

    def cancel(self) -> bool:
        if self._method != _PROMPT or self.is_over:
            return False
        self._is_cancelled = True
        self._send(method="session/cancel", params={"sessionId": self._session})
        for own in self._turn.give_up_all():
            self._answer_permission(own, option=None)
        return True

    def _initialized(self, agent: Event) -> None:
        self._agent = dict(agent)
        self._turn.leaves_requests = self._says("agentInfo", "name") in _LEAVE_REQUESTS
        if (theirs := agent.get("protocolVersion")) != VERSION:
            self._end(f"it speaks version {theirs} of ACP, and meshpost speaks {VERSION}")
        elif self.run.auth:
            self._call("authenticate", lambda _: self._open(), methodId=self.run.auth)
        else:
            self._open()

    def _open(self) -> None:
        """Loading comes first: an agent may resume a session that it has lost, without a word."""
        if (session := self.run.session) is None:
            self._begin_anew(None)
        elif self._can("loadSession"):
            self._may_be_gone = True
            self._resume("session/load", session)
        elif self._can("sessionCapabilities", "resume"):
            self._resume("session/resume", session)
        else:
            self._begin_anew("cannot resume a conversation")

    def _resume(self, method: str, session: str) -> None:
        self._call(method, lambda _: self._prompt(session), sessionId=session, **self._setting())

    def _begin_anew(self, why: str | None) -> None:
        def begun(result: Event) -> None:
            if isinstance(session := result.get("sessionId"), str):
                self._prompt(session)
            else:
                self._end("it gave its new session no id")

        self.progress.notes += [f"The ACP agent {why}, so a new one begins."] if why else []
        self._may_be_gone, self._dollars = False, 0
        self._call("session/new", begun, **self._setting())

    def _setting(self) -> dict[str, Any]:
        """The token goes by a pipe, since an agent need not pass its environment on."""
        env = [
            {"name": name, "value": os.environ[name]} for name in VARIABLES if name in os.environ
        ]
        setting = {
            "cwd": str(self.run.cwd),
            "mcpServers": [mcp_entry() | {"name": SERVER, "env": env}],
        }
        if self._can("sessionCapabilities", "additionalDirectories"):
            folders = filter(None, (self.run.tasks, self.run.files))
            setting["additionalDirectories"] = list(map(str, folders))
        return setting

    def _prompt(self, session: str) -> None:
        text, self.progress.session = self.run.prompt, session
        self._session = session
        block = {"type": "text", "text": _AS_TEXT + text if text.lstrip()[:1] == "/" else text}
        self._call(_PROMPT, self._stopped, sessionId=session, prompt=[block])

    def _update(self, update: Event) -> None:
        match update:
            case {"sessionUpdate": "usage_update", "cost": {"currency": "USD", "amount": amount}}:
                self._count_dollars(amount)
            case {"sessionUpdate": str(kind)} if kind.endswith("_chunk") or "tool_call" in kind:
                self._may_be_gone = False
                if self._method == _PROMPT:  # Before that, it replays the conversation.
                    for own in self._turn.update(update):
                        self._answer_permission(own, option=None)

    def _count_dollars(self, amount: object) -> None:
        """It says what the whole conversation has cost."""
        if isinstance(amount, int | float) and 0 <= amount < 1e6:
            more = amount - self._dollars if amount >= self._dollars else amount
            self.progress.tokens = self.progress.tokens.plus(Cost(usd=more))
            self.progress.dollars = self._dollars = amount

    def _stopped(self, result: Event) -> None:
        progress, reason = self.progress, shortened(flattened(str(result.get("stopReason"))), 80)
        if reason == "refusal" and self._may_be_gone and not self._is_cancelled:
            self._begin_anew("no longer has the conversation")
            return
        self._turn.end()
        used = _tokens(result.get("usage"))
        progress.tokens = used.at(progress.tokens.usd) if progress.dollars is not None else used
        silence = "" if any(progress.tokens) else " It reported no usage."
        progress.notes.append(f"Stop reason: {reason}.{silence}")
        progress.finished = progress.model_has_acted = True
        said = f", and said: {progress.answer}" if progress.answer else ""
        if reason != "end_turn":
            self._end(f"it stopped with {reason}{said}")
        elif not result.get("usage") and self._says("agentInfo", "name") in _FAIL_WITH_NO_USAGE:
            self._end(f"its model failed{said}")
        else:
            self._end(None)

    def _failed(self, error: Event) -> None:
        said = " ".join(str(error[each]) for each in ("message", "data") if error.get(each))
        said = shortened(said or f"error {error.get('code')}", MAX_ERROR)
        if error.get("code") == _LOG_IN or self._method == "authenticate":
            self._end(f"{_WANTS_A_LOG_IN}{self._ways_to_log_in()}: {said}")
        elif self._method in _RESUMING:
            self._begin_anew(f"could not resume the conversation ({flattened(said)})")
        else:
            self._turn.end()
            self._end(f"it answered `{self._method}` with: {said}")

    def _ways_to_log_in(self) -> str:
        offered = self._agent.get("authMethods")
        ways = [each for each in offered if isinstance(each, dict)] if type(offered) is list else []
        ids = ", ".join(str(each.get("id")) for each in ways if each.get("type") != "terminal")
        return f" (for `auth`, it offers {shortened(ids, 100)})" if ids else ""

    def _can(self, *names: str) -> bool:
        return self._says("agentCapabilities", *names) not in (None, False)

    def _says(self, *names: str) -> object:
        found: object = self._agent
        for name in names:
            found = found.get(name) if isinstance(found, dict) else None
        return found

    def _end(self, error: str | None) -> None:
        self.progress.error, self.is_over, self.awaited = error, True, None
        self._turn.give_up_all()

    def _call(self, method: str, then: Then, **params: Any) -> None:
        self._id, self._method, self._then = next(self._ids), method, then
        self.awaited = None if method == _PROMPT else method
        self._send(id=self._id, method=method, params=params)

    def _answer_permission(self, own: object, option: str | None) -> None:
        outcome = {"outcome": "selected", "optionId": option}
        self._send(id=own, result={"outcome": outcome if option else {"outcome": "cancelled"}})

    def _send(self, **message: Any) -> None:
        self.outgoing.append({"jsonrpc": "2.0", **message})


def _tokens(usage: object) -> Cost:
    """Some agents count the cache within the input, and some beside it. The total tells which."""
    given = usage if isinstance(usage, dict) else {}
    fresh, output, read, written, total = (
        each if type(each := given.get(name)) is int and 0 <= each < 10**8 else 0
        for name in (*_COUNTS, "totalTokens")
    )
    is_beside = total >= fresh + output + read + written
    return Cost(fresh + (read + written) * is_beside, output, read, written)


def _start(run: RunInput) -> CommandLine:
    return CommandLine(run.args, "")


ACP = Adapter(
    "The ACP agent",
    _start,
    lambda event, progress: None,
    session_is_gone=r"(?!)",  # Its dialogue begins another.
    not_logged_in=rf"^{_WANTS_A_LOG_IN}|(HTTP |status=|code: )401\b",
    how_to_log_in="Log in to it as the node's user, or give its key in `env`,",
    gives_prices=True,
    dialogue=AcpDialogue,
)
