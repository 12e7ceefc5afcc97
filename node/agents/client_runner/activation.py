"""One activation of a `client` agent: resume its conversation, and record what comes of it."""

import os
import re
import tempfile
from pathlib import Path

from envelope.address import split_local_part
from meshpost import Client
from meshpost.errors import MeshpostError, Refused
from meshpost.home import Home
from meshpost.text import flattened
from node.agents.client_runner import program
from node.agents.client_runner.adapter import Event, Progress, Turn
from node.agents.client_runner.claude import CLAUDE
from node.agents.client_runner.codex import CODEX
from node.agents.client_runner.conversation import Conversation
from node.agents.client_runner.gemini import GEMINI
from scheduler.config.client_spec import ClientSpec
from scheduler.runners.docker.places import workspace_of

ADAPTERS = {"claude": CLAUDE, "codex": CODEX, "gemini": GEMINI}
MAX_NOTE = 16_000  # Characters of one step in the history.
MAX_CAUSE = 400  # Characters of the client's own error. The next step must fit in a receipt too.


class Activation:
    def __init__(self, node: Client) -> None:
        about = node.call("self")
        if not about["activation"] or not about["settings"].get("client"):
            raise Refused("Only the node runs this, for an agent with `client:` in node.yaml.")
        self._node, self._agent = node, about["agent"]
        self._spec = ClientSpec.model_validate(about["settings"]["client"])
        self._adapter = ADAPTERS[self._spec.name]
        if not about["inContainer"]:
            _leave_the_home(self._agent)
        memory = node.call("memory.get")["content"]
        self._conversation = Conversation.recalled(self._spec.name, memory)

    def answer(self, prompt: str) -> str:
        """The client's last answer."""
        progress, ending = self._run(prompt)
        if self._conversation.session and self._was_forgotten(progress, ending):
            self._conversation = Conversation(client=self._spec.name)
            note = f"{self._adapter.title} no longer has the conversation, so a new one begins."
            self._node.call("step", note=note, memory=self._conversation.as_memory())
            progress, ending = self._run(prompt)
        if ending.status or progress.error or not progress.finished:
            raise MeshpostError(self._why_it_failed(progress, ending))
        return progress.answer

    def _run(self, prompt: str) -> tuple[Progress, program.Ending]:
        progress = Progress()

        def take(event: Event) -> None:
            self._adapter.read(event, progress)
            self._record(progress)

        with tempfile.TemporaryDirectory(prefix="meshpost-") as scratch:
            turn = Turn(prompt, self._conversation.session, self._spec.args, Path(scratch))
            return progress, program.run(self._spec.program, self._adapter.start(turn), take)

    def _record(self, progress: Progress) -> None:
        """At once, since a P0 may end this process at any moment."""
        if progress.session not in (None, self._conversation.session):
            self._conversation = Conversation(client=self._spec.name, session=progress.session)
            self._node.call("step", memory=self._conversation.as_memory())
        while progress.notes:
            self._node.call("step", note=progress.notes.pop(0)[:MAX_NOTE])
        used = progress.input_tokens, progress.output_tokens
        if any(used):
            progress.input_tokens = progress.output_tokens = 0
            if self._adapter.counts_whole_conversation:
                used = self._conversation.advance(*used)
            memory = self._conversation.as_memory()
            self._node.call("step", memory=memory, inputTokens=used[0], outputTokens=used[1])

    def _was_forgotten(self, progress: Progress, ending: program.Ending) -> bool:
        # A run that got as far as a session may have acted, and must not be repeated.
        said = f"{progress.error}\n{ending.stderr}"
        return progress.session is None and bool(re.search(self._adapter.session_is_gone, said))

    def _why_it_failed(self, progress: Progress, ending: program.Ending) -> str:
        title, retry = self._adapter.title, f"`meshpost agents retry {self._agent}`"
        said = progress.error or ending.stderr
        cause = flattened(said)
        cause = (cause[:MAX_CAUSE] if progress.error else cause[-MAX_CAUSE:]).rstrip(".")
        if re.search(self._adapter.not_logged_in, said):
            return (
                f"{title} could not log in: {cause}. {self._adapter.how_to_log_in} and restart "
                f"the node. Then run {retry}."
            )
        what = f"failed with status {ending.status}" if ending.status else "did not finish its turn"
        return (
            f"{title} {what}: {cause or 'it gave no reason'}. Check its settings and the "
            f"client's args, then run {retry}."
        )


def _leave_the_home(agent: str) -> None:
    """A client reads its own folder without asking, and the node's home has the node's key."""
    home = Home.find().path
    if home.samefile("."):
        workspace = workspace_of(home, *split_local_part(agent))
        workspace.mkdir(parents=True, exist_ok=True)
        os.chdir(workspace)
        os.environ["PWD"] = str(workspace)
