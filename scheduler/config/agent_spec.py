"""One entry under `agents:`: what the agent is told, and what runs it."""

import posixpath
import re
import shlex
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator
from pydantic.alias_generators import to_camel

from envelope.status import MAX_AGENTS
from meshpost.text import quoted
from meshpost.units import DAY, HOUR, KIB, MIB, show_size
from scheduler.config.a2a_spec import NO_TOKENS, A2a, A2aSpec
from scheduler.config.budget_spec import BudgetSpec
from scheduler.config.client_spec import Client
from scheduler.config.model_spec import Model
from scheduler.config.section import Fault, Section, Source
from scheduler.config.tools import (
    DONE,
    PAST_ANY_LIMIT,
    PAST_THE_CLIENT,
    RECEIVE,
    SEND,
    allows,
    withholding,
)
from scheduler.config.values import (
    FOLDED,
    ONE_OR_LIST,
    OR_NONE,
    Count,
    Environment,
    FilePath,
    Milliseconds,
    Period,
    Size,
    Text,
    from_text,
    name_of,
)

MIN_MEMORY = 6 * MIB  # Docker starts no container with less.
MIN_CPUS, MAX_CPUS = 0.01, 4_096
DEFAULT_PIDS = 4_096
MIN_INPUT, MAX_INPUT = 8 * KIB, 16 * MIB

# What every container has.
ACTIVATION, WORKSPACE, ARTIFACTS, TASKS = "/activation", "/workspace", "/artifacts", "/tasks"
SOCKET_FOLDER, FILES = "/run/meshpost", "/run/meshpost-files"

_NEEDS_SHELL = re.compile(r"[|&;<>()$`*?\[{~#\n]|^\w+=")
_TOOL = re.compile(r"\*|[\w-]+(?:\.[\w-]+)*(?:\.\*)?")
_OWN_MOUNTS = ("/", ACTIVATION, WORKSPACE, ARTIFACTS, TASKS, SOCKET_FOLDER, FILES)
_NO_MOUNTS_INSIDE = (f"{ACTIVATION}/", f"{TASKS}/", f"{SOCKET_FOLDER}/", f"{FILES}/")
_PROGRAMS = ("command", "model", "client", "a2a")
# An outside agent gets one message at a time, without the node's prompt or nudges, and answers it.
_FOR_A2A = {"input": "body", "reply": "stdout"}
_RUNNER_KEYS = (
    "cwd",
    "env",
    "timeout_ms",
    "grace_ms",
    "input",
    "reply",
    "max_input_bytes",
    "budget",
)


def command_words(typed: str) -> list[str]:
    if _NEEDS_SHELL.search(typed.strip()):
        raise Fault(
            "A command runs without a shell, and this one has shell syntax. Write it as a list: "
            '[program, argument], or [sh, -c, "..."] for a shell.'
        )
    try:
        return shlex.split(typed)
    except ValueError as error:
        raise Fault(f"{error}. Write the command as a list: [program, argument].") from None


def _tool(typed: str) -> str:
    if not _TOOL.fullmatch(typed):
        raise Fault(f'{quoted(typed)} is not a tool. List names, namespace.* patterns or "*".')
    return typed


def _room_for_a_prompt(size: int) -> int:
    if not MIN_INPUT <= size <= MAX_INPUT:
        span = f"{show_size(MIN_INPUT)} to {show_size(MAX_INPUT)}"
        raise Fault(f"It must be from {span}. Give a unit, as in 256k.")
    return size


def _mount(typed: str) -> dict[str, Any]:
    match = re.fullmatch(r"([^:]+):([^:]+)(?::(ro|rw))?", typed.strip(), re.IGNORECASE)
    if match is None:
        raise Fault(f"{quoted(typed)} is not a mount. Write SOURCE:TARGET or SOURCE:TARGET:ro.")
    return {"source": match[1], "target": match[2], "readonly": (match[3] or "").lower() == "ro"}


class Mount(Section):
    needs_value = frozenset({"readonly"})

    source: FilePath
    target: str
    readonly: bool = False

    @field_validator("target")
    @classmethod
    def _check_target(cls, typed: str) -> str:
        if not typed.startswith("/"):
            raise Fault(f"{quoted(typed)} is not a full path in the container. Start it with /.")
        target = posixpath.normpath("/" + typed.lstrip("/"))
        if target in _OWN_MOUNTS or target.startswith(_NO_MOUNTS_INSIDE):
            raise Fault(f"{quoted(target)} is taken in every container. Choose another target.")
        return target


class DockerSpec(Section):
    needs_value = frozenset({"network", "user"})

    image: Text
    memory: Size | None = None
    cpus: Annotated[float, Field(ge=MIN_CPUS, le=MAX_CPUS)] | None = None
    pids: Count = DEFAULT_PIDS
    network: Text | None = None
    user: Text | None = None
    mounts: list[Annotated[Mount, from_text(_mount)]] = Field(default_factory=list)
    env: Environment = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.memory is not None and self.memory < MIN_MEMORY:
            least = show_size(MIN_MEMORY)
            raise Fault(f"Docker needs at least {least}. Give a unit, as in 512m.", "memory")
        targets = set()
        for index, mount in enumerate(self.mounts):
            if mount.source.name == "docker.sock":
                advice = "The Docker socket would give the agent this machine. Remove the mount."
                raise Fault(advice, "mounts", index)
            if mount.target in targets:
                advice = f"Two mounts have the target {quoted(mount.target)}. Remove one."
                raise Fault(advice, "mounts", index)
            targets.add(mount.target)
        return self


class AgentSpec(Section):
    needs_value = frozenset(
        {"command", "docker", "model", "client", "a2a", "tools", "timeoutMs", "budget"}
    )
    belongs_under: ClassVar[dict[str, str]] = {
        **dict.fromkeys(DockerSpec.model_fields.keys() - {"env"}, "docker"),
        **dict.fromkeys(("tokenEnv", "tokenFile"), "a2a"),
    }

    role: Annotated[str, name_of("a role")] | None = None
    count: Annotated[int, Field(ge=1, le=MAX_AGENTS)] | None = None
    prompt: str = ""
    command: Annotated[list[str], from_text(command_words)] | None = None
    cwd: FilePath | None = None
    env: Environment = Field(default_factory=dict)
    timeout_ms: Annotated[Period | None, OR_NONE] = HOUR * 1000
    grace_ms: Milliseconds = 5000
    input: Annotated[Literal["prompt", "body"], FOLDED] = "prompt"
    reply: Annotated[Literal["none", "stdout"], FOLDED] = "none"
    max_input_bytes: Annotated[Size, AfterValidator(_room_for_a_prompt)] | None = None
    tools: Annotated[list[Annotated[str, from_text(_tool)]], ONE_OR_LIST] = Field(default=["*"])
    budget: BudgetSpec | None = None
    docker: DockerSpec | None = None
    model: Model | None = None
    client: Client | None = None
    a2a: A2a | None = Field(default=None, alias="a2a")  # Its camel case would be a2A.

    @property
    def runner(self) -> Literal["attached", "process", "docker"]:
        if self.docker:
            return "docker"
        return "process" if any(getattr(self, key) for key in _PROGRAMS) else "attached"

    @property
    def allowed_tools(self) -> list[str]:
        """A container's sentinels need no narrowing: their pool keeps them to its mounts."""
        if self.client and not self.docker:
            return withholding(self.tools, (*PAST_THE_CLIENT, *PAST_ANY_LIMIT))
        return withholding(self.tools, PAST_ANY_LIMIT) if self.docker or self.model else self.tools

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        if source and any(map(given.get, _PROGRAMS)) and not given.get("docker"):
            given.setdefault("cwd", source.folder)
            match given.get("command"):
                case [str(program), *arguments] if program.startswith("~/"):
                    given["command"] = [posixpath.expanduser(program), *arguments]
        if given.get("a2a"):  # As long as a task lasts by default.
            return _FOR_A2A | {"timeoutMs": DAY * 1000} | given
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command is not None and not (self.command and self.command[0].strip()):
            raise Fault("It names no program. Write [program, argument].", "command")
        if len(programs := [key for key in _PROGRAMS if getattr(self, key)]) > 1:
            raise Fault(f"An agent has one of {' and '.join(programs)}. Remove one.", programs[1])
        if self.a2a:
            self._check_beside(self.a2a)
        if self.docker and self.cwd:
            raise Fault("A container starts in /workspace. Remove cwd, or use mounts.", "cwd")
        if self.runner == "attached":
            for key in _RUNNER_KEYS:
                default = AgentSpec.model_fields[key].get_default(call_default_factory=True)
                if getattr(self, key) != default:
                    advice = "Nothing runs this agent. Add a command, or remove this key."
                    raise Fault(advice, to_camel(key))
        return self

    def _check_beside(self, a2a: A2aSpec) -> None:
        for key, value in {**_FOR_A2A, "docker": None, "max_input_bytes": None}.items():
            if getattr(self, key) != value:
                raise Fault("It does not apply to an a2a agent. Remove it.", to_camel(key))
        if self.budget:
            raise Fault("A2A reports no tokens or cost, so it limits nothing. Remove it.", "budget")
        if a2a.token_env in self.env:
            raise Fault(NO_TOKENS, "env")
        for tool in (SEND, RECEIVE, DONE):
            if not allows(self.tools, tool):
                raise Fault(f"An a2a agent needs {tool}. Add it, or remove this key.", "tools")
