"""One activation of a `client` agent: resume its conversation, and record what comes of it."""

import os
import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from meshpost import Client
from meshpost.errors import Malformed, MeshpostError, Refused
from meshpost.home import Home
from meshpost.text import flattened
from node.agents.client_runner.acp import ACP
from node.agents.client_runner.claude import CLAUDE
from node.agents.client_runner.codex import CODEX
from node.agents.client_runner.dialogue import Dialogue
from node.agents.client_runner.gemini import GEMINI
from node.agents.client_runner.permissions import Permissions
from node.agents.client_runner.program import ProcessExit, Program
from node.agents.client_runner.records import Event, RunInput, RunProgress
from node.agents.cost import Cost, load_prices_meanwhile, priced
from scheduler.config.client_spec import ClientSpec
from scheduler.config.tools import DENIED
from scheduler.runners.client_folders import working_folder

ADAPTERS = {"claude": CLAUDE, "codex": CODEX, "gemini": GEMINI, "acp": ACP}
MAX_NOTE = 16_000  # Characters of one step in the history.
MAX_DENIALS = 10  # The latest, of those that are looked up after a run.
MAX_CAUSE = 400  # Characters of the client's own error. The next step must fit in a receipt too.
# The clients' words for a refusal, a cut answer and a full context. No setting is at fault then.
_MODEL_STOPPED = re.compile(
    r"refusal|safeguards|content_filter|output.token|max_tokens|context.window|too (long|large)"
)
_UNASKED = "its model was never asked, as when a UserPromptSubmit hook blocks the prompt"


class SavedSession(BaseModel):
    """What the node stores of a client's conversation. The client keeps the text itself."""

    client: str
    session: str | None = None
    # What the client's own count had reached, if it counts over the whole conversation.
    input_tokens: int = 0
    output_tokens: int = 0
    details: tuple[int, int, float, int] = (0, 0, 0, 0)  # The rest of that `Cost`.
    # The wall time up to which the client's own record has been counted: at first, its start.
    counted_until: float | None = None
    ahead: Cost = Cost()  # Counted for runs that were ended, and yet to show in the client's count.
    dollars: float = 0  # See `RunInput`.

    @classmethod
    def from_memory(cls, client: str, memory: bytes | None) -> Self:
        """A new one, unless the memory is this client's: the agent may have had another runner."""
        try:
            kept = cls.model_validate_json(memory or b"")
        except ValidationError:
            return cls(client=client)
        return kept if kept.client == client else cls(client=client)

    @property
    def totals(self) -> Cost | None:
        """None for a conversation that has begun, but was never counted so."""
        totals = Cost(self.input_tokens, self.output_tokens, *self.details)
        return None if self.session and not (any(totals) or self.counted_until) else totals

    def as_memory(self) -> bytes:
        return self.model_dump_json().encode()


class ClientActivation:
    def __init__(self, node: Client) -> None:
        about = node.call("self")
        if not about["activation"] or not about["settings"].get("client"):
            raise Refused("Only the node runs this, for an agent with `client:` in node.yaml.")
        self._node, self._agent = node, about["agent"]
        self._spec = ClientSpec.model_validate(about["settings"]["client"])
        self._adapter = ADAPTERS[self._spec.name]
        if not about["inContainer"]:
            _leave_the_home(self._agent)
        # The program in an image may be newer than its node.
        self._folders = [
            Path(about[each]) if each in about else None for each in ("files", "tasks")
        ]
        for folder in filter(None, self._folders):
            folder.mkdir(parents=True, exist_ok=True)  # Mail may come during the turn.
        memory = node.call("memory.get")["content"]
        self._saved = SavedSession.from_memory(self._spec.name, memory)

    def answer(self, prompt: str) -> str:
        """The client's last answer."""
        progress, exited = self._run(prompt)
        if self._saved.session and self._session_is_gone(progress, exited):
            self._saved = SavedSession(client=self._spec.name)
            note = f"{self._adapter.title} no longer has the conversation, so a new one begins."
            self._node.call("step", note=note, memory=self._saved.as_memory())
            progress, exited = self._run(prompt)
        if exited.status or progress.error or not progress.finished:
            raise MeshpostError(self._why_it_failed(progress, exited))
        return progress.answer

    def _run(self, prompt: str) -> tuple[RunProgress, ProcessExit]:
        progress, before, counted = RunProgress(), self._saved.totals, Cost()
        recorded, began, ahead = self._adapter.recorded, time.time(), self._saved.ahead

        def take(event: Event) -> None:
            nonlocal counted
            is_unknown = progress.session is None
            self._read(event, dialogue)
            more = Cost() if recorded else progress.tokens_used(before).beyond(counted.plus(ahead))
            counted = counted.plus(more)
            if is_unknown and progress.session:
                if not self._adapter.gives_prices:
                    load_prices_meanwhile()
                # The last run may have been ended before it was counted.
                if recorded and progress.session == self._saved.session:
                    more = more.plus(self._recorded(progress.session, began, until=began))
            self._record(progress, more, began)

        def attend() -> None:
            permissions.attend()
            self._record(progress, Cost(), began)

        with tempfile.TemporaryDirectory(prefix="meshpost-") as scratch:
            run = self._input(prompt, Path(scratch))
            dialogue = self._adapter.dialogue(run, progress)
            program = Program(self._spec.program, dialogue)
            permissions = Permissions(self._node, dialogue, program.soon)
            try:
                exited = program.run(self._adapter.start(run), take, attend)
            finally:
                if progress.session and not progress.finished:
                    with suppress(MeshpostError):
                        self._count_unfinished(progress, progress.session, began)
        if progress.session:
            denials = self._adapter.denials(progress.session, began)[-MAX_DENIALS:]
            progress.notes += [DENIED + each for each in denials]
            rest = Cost()
            if recorded:
                found = self._recorded(progress.session, began, until=time.time())
                counted = rest = found if any(found) else progress.tokens_used(before)
            self._record(progress, rest, began)
        # A client calls the run a success even if one of its hooks kept the prompt from the model.
        if progress.finished and not (progress.model_has_acted or any(counted)):
            progress.error = progress.error or _UNASKED
        return progress, exited

    def _read(self, event: Event, dialogue: Dialogue) -> None:
        try:
            self._adapter.read(event, dialogue.progress)
            dialogue.read(event)
            if not (dialogue.progress.session or "").isprintable():  # It goes in a command line.
                raise Malformed("The session's id is not plain text.")
        except Malformed as fault:
            raise MeshpostError(
                f"{self._adapter.title} printed an event that meshpost cannot read. {fault} Update "
                f"meshpost and the client, then run `meshpost agents retry {self._agent}`."
            ) from None

    def _input(self, prompt: str, scratch: Path) -> RunInput:
        spec, saved, (files, tasks) = self._spec, self._saved, self._folders
        run = RunInput(prompt, saved.session, spec.args, scratch, files, tasks, Path.cwd())
        return run._replace(permissions=spec.permissions, auth=spec.auth, dollars=saved.dollars)

    def _count_unfinished(self, progress: RunProgress, session: str, began: float) -> None:
        """As far as is known, or an agent that always runs out of time would spend no budget."""
        used = self._recorded(session, began, until=time.time())
        for model, request in progress.requests.values():
            used = used.plus(each := priced(request, model))
            self._saved.ahead = self._saved.ahead.plus(each)
        if any(used):
            self._node.call("step", memory=self._saved.as_memory(), **used.for_step())

    def _recorded(self, session: str, began: float, until: float) -> Cost:
        """What the client's own record has that has not been counted yet."""
        since, self._saved.counted_until = self._saved.counted_until or began, until
        return self._adapter.recorded(session, since, until) if self._adapter.recorded else Cost()

    def _record(self, progress: RunProgress, used: Cost, began: float) -> None:
        """At once, since a P0 may end this process at any moment."""
        if progress.session not in (None, self._saved.session):
            self._saved = SavedSession(
                client=self._spec.name, session=progress.session, counted_until=began
            )
            self._node.call("step", memory=self._saved.as_memory())
        while progress.notes:
            self._node.call("step", note=_whole_characters(progress.notes.pop(0)[:MAX_NOTE]))
        if any(used):
            self._saved.dollars = progress.dollars or self._saved.dollars
            if progress.totals:
                self._saved.input_tokens, self._saved.output_tokens = progress.totals[:2]
                self._saved.details, self._saved.ahead = progress.totals[2:], Cost()
            self._node.call("step", memory=self._saved.as_memory(), **used.for_step())

    def _session_is_gone(self, progress: RunProgress, exited: ProcessExit) -> bool:
        # A run that got as far as a session may have acted, and must not be repeated.
        said = f"{progress.error}\n{exited.stderr}"
        return progress.session is None and bool(re.search(self._adapter.session_is_gone, said))

    def _why_it_failed(self, progress: RunProgress, exited: ProcessExit) -> str:
        title, retry = self._adapter.title, f"`meshpost agents retry {self._agent}`"
        said = progress.error or exited.stderr
        cause = flattened(said)
        cause = (cause[:MAX_CAUSE] if progress.error else cause[-MAX_CAUSE:]).rstrip(".")
        if re.search(self._adapter.not_logged_in, said):
            return (
                f"{title} could not log in: {cause}. {self._adapter.how_to_log_in} and restart "
                f"the node. Then run {retry}."
            )
        what = f"failed with status {exited.status}" if exited.status else "did not finish its turn"
        advice = f"Check its settings and the client's args, then run {retry}"
        if _MODEL_STOPPED.search(progress.error or ""):
            forget = f"`meshpost agents forget {self._agent}`"
            advice = f"Ask for less, or in other words. If all mail fails so, run {forget}"
        return f"{title} {what}: {cause or 'it gave no reason'}. {advice}."


def _whole_characters(text: str) -> str:
    """JSON can carry half a character, and the local API cannot."""
    return text.encode(errors="replace").decode()


def _leave_the_home(agent: str) -> None:
    if (workspace := working_folder(Home.find().path, agent, Path.cwd())) != Path.cwd():
        workspace.mkdir(parents=True, exist_ok=True)
        os.chdir(workspace)
        os.environ["PWD"] = str(workspace)
