"""`client:` under an agent: a coding agent's own program, run without a terminal."""

import re
import shlex
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from meshpost.units import MINUTE
from scheduler.config.section import Fault, Section
from scheduler.config.values import FOLDED, Duration, FilePath, Text, from_text

_SECRETS = {
    "claude": [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "CLAUDE_CODE_OAUTH_TOKEN",
    ],
    "codex": ["CODEX_API_KEY", "OPENAI_API_KEY"],
    "gemini": ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    "acp": [],
}
# A second one of these would replace the runner's own, or be replaced by it, in silence.
_TAKEN = {
    "claude": {
        *("--resume", "-r", "--continue", "-c", "--session-id"),
        *("--input-format", "--output-format", "--settings"),
    },
    "codex": {"--json", "--skip-git-repo-check", "--last"},
    "gemini": {"--resume", "-r", "--output-format", "-o", "--prompt-interactive", "-i"},
    "acp": set(),
}

# These give the client a folder beside its cwd.
_FOLDER_OPTIONS = ("--add-dir", "--cd", "-C", "--include-directories")


def _words(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError as error:
        raise Fault(f"{error}. Write the arguments as a list: [--model, NAME].") from None


class ClientSpec(Section):
    needs_value = frozenset({"path", "permissions", "permissionTimeout"})

    name: Annotated[Literal["claude", "codex", "gemini", "acp"], FOLDED]
    path: FilePath | None = None
    args: Annotated[list[str], from_text(_words)] = Field(default_factory=list)
    permissions: Annotated[Literal["deny", "ask", "allow"], FOLDED] = "deny"
    permission_timeout: Duration = 15 * MINUTE
    auth: Text | None = None  # The id of one of an ACP agent's ways to log in.

    @field_validator("path", mode="wrap")
    @classmethod
    def _name_alone(
        cls, typed: object, as_path: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        """An ACP agent has no usual name, so a word with no slash is looked for on PATH."""
        is_word = isinstance(typed, str) and re.fullmatch(r"[^/~\s.][^/]*", typed.strip())
        is_acp = info.data.get("name") == "acp"
        return Path(str(typed).strip()) if is_word and is_acp else as_path(typed)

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
        if self.name == "acp" and self.path is None:
            raise Fault("Name the agent's program: {name: acp, path: PROGRAM}.")
        if self.name == "acp" and " " in self.program and "/" not in self.program:
            raise Fault("Write the program alone, and the rest in `args`.", "path")
        if self.auth and self.name != "acp":
            raise Fault("Only an ACP agent has ways to log in by name. Remove it.", "auth")
        if self.permissions != "deny" and self.name not in ("claude", "acp"):
            advice = f"meshpost cannot answer {self.name}'s requests. Allow its tools in `args`."
            raise Fault(advice, "permissions")
        return self


Client = Annotated[ClientSpec, from_text(lambda name: {"name": name})]
