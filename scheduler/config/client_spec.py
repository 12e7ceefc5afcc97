"""`client:` under an agent: a coding agent's own program, run without a terminal."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from scheduler.config.section import Fault, Section
from scheduler.config.values import FOLDED, FilePath, from_text

_SECRETS = {
    "claude": [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "CLAUDE_CODE_OAUTH_TOKEN",
    ],
    "codex": ["CODEX_API_KEY", "OPENAI_API_KEY"],
    "gemini": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
}
# A second one of these would replace the runner's own, or be replaced by it, in silence.
_TAKEN = {
    "claude": {
        *("--resume", "-r", "--continue", "-c", "--session-id"),
        *("--input-format", "--output-format", "--settings"),
    },
    "codex": {"--json", "--skip-git-repo-check", "--last"},
    "gemini": {"--resume", "-r", "--output-format", "-o", "--prompt-interactive", "-i"},
}

# These give the client a folder beside its cwd.
_FOLDER_OPTIONS = ("--add-dir", "--cd", "-C", "--include-directories")


def _words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError as error:
        raise Fault(f"{error}. Write the arguments as a list: [--model, NAME].") from None


class ClientSpec(Section):
    needs_value = frozenset({"path"})

    name: Annotated[Literal["claude", "codex", "gemini"], FOLDED]
    path: FilePath | None = None
    args: Annotated[list[str], from_text(_words)] = Field(default_factory=list)

    @property
    def program(self) -> str:
        return str(self.path or self.name)

    @property
    def secrets(self) -> list[str]:
        """The variables that a container needs from the node's environment."""
        return _SECRETS[self.name]

    @property
    def added_folders(self) -> list[str]:
        folders, is_folder = [], False
        for argument in self.args:
            value = argument
            if argument.startswith("-"):
                option, _, value = argument.partition("=")
                is_folder = option in _FOLDER_OPTIONS
            if is_folder and value:
                folders.append(value)
        return folders

    @model_validator(mode="after")
    def _check(self) -> Self:
        for index, argument in enumerate(self.args):
            if (option := argument.partition("=")[0]) in _TAKEN[self.name]:
                advice = f"{option} clashes with how meshpost runs {self.name}. Remove it."
                if option == "--settings":
                    advice += " Put the settings in .claude/settings.json in the agent's cwd."
                raise Fault(advice, "args", index)
        return self


Client = Annotated[ClientSpec, from_text(lambda name: {"name": name})]
