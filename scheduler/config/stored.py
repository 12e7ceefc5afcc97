"""Reading stored settings, which another release may have written. Nothing here raises. No I/O.

A person's file is refused for one mistake, because that person is there to mend it. What is stored
is read part by part instead: an unknown key is ignored, and a part with a refused value is replaced
by one that allows no more than it could have.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from envelope.address import DEFAULT_PROJECT
from meshpost.text import quoted
from scheduler.config.agent_spec import AgentSpec, DockerSpec
from scheduler.config.budget_spec import BudgetSpec
from scheduler.config.model_spec import ModelSpec
from scheduler.config.section import KeyPath, Section
from scheduler.config.settings import MonitorRule, SchedulerSettings
from scheduler.config.spec import ProjectSpec, agent_names

UNUSABLE = "Its stored settings cannot be used"  # How the error of such an agent starts.
MAX_LISTED = 20  # Keys in one line of the log.

_Model = TypeVar("_Model", bound=Section)


class Plan(NamedTuple):
    """A stored project, as far as this release can use it."""

    spec: ProjectSpec  # Without the agents in `unusable`.
    roster: dict[str, AgentSpec]  # With a stand-in for each of those, which is never launched.
    unusable: Mapping[str, str] = {}  # By an agent's name: why, and what to do.
    ignored: tuple[str, ...] = ()
    error: str | None = None  # Why none of it can be used.
    channels_are_known: bool = True

    def has_channel(self, name: str) -> bool:
        return name in self.spec.all_channels or not self.channels_are_known


def without_unknown_keys(model: type[Section], data: Any) -> tuple[Any, dict[KeyPath, Any]]:
    """`data` less the keys that `model` lacks, at any depth; and those keys with their values."""
    try:
        model.model_validate(data)
    except ValidationError as error:
        paths = [each["loc"] for each in error.errors() if each["type"] == "extra_forbidden"]
        known = deepcopy(data)
        return known, {path: reduce(getitem, path[:-1], known).pop(path[-1]) for path in paths}
    return data, {}


def dotted(path: KeyPath) -> str:
    return quoted(".".join(map(str, path)))


def listing(some: tuple[str, ...]) -> str:
    more = f"; and {len(some) - MAX_LISTED:,} more" if len(some) > MAX_LISTED else ""
    return "; ".join(some[:MAX_LISTED]) + more


def read_project(name: str, text: str, runners: Mapping[str, str]) -> Plan:
    """`runners` has the runner on record for each agent that the project's file declared."""
    with suppress(ValidationError):
        spec = ProjectSpec.model_validate_json(text)
        roster = spec.roster()
        if runners.items() <= {(agent, each.runner) for agent, each in roster.items()}:
            return Plan(spec, roster)
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(text), dict):
            return _Reader(name, runners).read(data)
    return _Reader(name, runners, "they are not a JSON object").read({"channels": None})


class _RefusedValue(Exception):
    """Where it is, and what is wrong with it."""


class _Reader:
    def __init__(self, project: str, runners: Mapping[str, str], fault: str | None = None) -> None:
        self._project, self._runners, self._fault = project, runners, fault
        self._ignored: list[str] = []
        self._roster: dict[str, AgentSpec] = {}
        self._unusable: dict[str, str] = {}

    def read(self, data: dict[str, Any]) -> Plan:
        self._ignored += [dotted((key,)) for key in data if key not in ProjectSpec.model_fields]
        if not isinstance(task := data.get("task"), str | None):
            task, self._fault = None, "'task' is not text"
        budget = self._budget(data.get("budget"))
        # A name that is refused today is still where its mail goes.
        stored_channels = data.get("channels", [])
        listed = stored_channels if isinstance(stored_channels, list) else []
        channels = [each for each in listed if isinstance(each, str)]
        spec = ProjectSpec.model_construct(
            name=self._project,
            task=task,
            budget=budget,
            agents=self._agents(data.get("agents")),
            channels=channels,
            toolpacks=self._toolpacks(data.get("toolpacks", [])),
            scheduler=self._settings(data.get("scheduler")),
        )
        if channels != stored_channels and not self._fault:
            self._ignored.append("some of 'channels', so mail to any channel is accepted")
        error = self._fault and self._advice(self._fault)
        ignored = tuple(self._ignored)
        return Plan(spec, self._roster, self._unusable, ignored, error, channels == stored_channels)

    def _budget(self, stored: Any) -> BudgetSpec | None:
        """With a limit that cannot be read, no agent runs."""
        try:
            return None if stored is None else self._part(BudgetSpec, stored, "budget")
        except _RefusedValue as error:
            self._fault = str(error)
            return None

    def _agents(self, stored: Any) -> dict[str, AgentSpec]:
        usable = {}
        for key, entry in stored.items() if isinstance(stored, dict) else ():
            names = agent_names(key, _agent_field(entry, "count", None))
            try:
                usable[key] = spec = self._agent(key, entry, names)
                self._roster |= dict.fromkeys(names, spec.model_copy(update={"count": None}))
            except _RefusedValue as error:
                for name in names:
                    self._set_aside(name, entry, str(error))
        for name in sorted(self._runners.keys() - self._roster.keys()):
            self._set_aside(name, None, self._fault or "they do not describe it")
        return usable

    def _agent(self, key: str, entry: Any, names: list[str]) -> AgentSpec:
        if self._fault:
            raise _RefusedValue(self._fault)
        spec = self._part(AgentSpec, entry, "agents", key)
        for path, value in without_unknown_keys(AgentSpec, entry)[1].items():
            if path[0] == "docker" and value is not None:
                where = dotted(("agents", key, *path))
                raise _RefusedValue(f"{where} is unknown, and may be a limit on its container")
        for runner in (self._runners.get(name, spec.runner) for name in names):
            if runner != spec.runner:
                raise _RefusedValue(f"they do not describe its runner, {quoted(runner)}")
        return spec

    def _set_aside(self, name: str, entry: Any, fault: str) -> None:
        """The stand-in decides what its sentinels may read, and which tools work in its name."""
        given = entry if isinstance(entry, dict) else {}
        runner, docker, model = self._runners.get(name), None, None
        if runner == "docker" or given.get("docker"):
            docker = DockerSpec(image="none")
            with suppress(ValidationError):
                known, _ = without_unknown_keys(DockerSpec, given.get("docker"))
                docker = DockerSpec.model_validate(known)
        elif runner != "attached" and not (runner == "process" and _runs_a_program(given)):
            model = ModelSpec(provider="openai", name="none")  # It has only its tasks' folder.
        self._roster[name] = AgentSpec.model_construct(
            role=_agent_field(entry, "role", None),
            input=_agent_field(entry, "input", "body"),
            tools=_agent_field(entry, "tools", []),
            docker=docker,
            model=model,
        )
        self._unusable[name] = self._advice(fault)

    def _toolpacks(self, stored: Any) -> list[Any]:
        paths = []
        for each in stored if isinstance(stored, list) else [stored]:
            try:
                paths += self._part(ProjectSpec, {"name": "any", "toolpacks": [each]}).toolpacks
            except _RefusedValue as error:
                self._ignored.append(f"a toolpack, as {error}")
        return paths

    def _settings(self, stored: Any) -> SchedulerSettings:
        """A nudge or a monitor with a refused value is off: a default could wake more agents."""
        if not isinstance(stored, dict | None):
            self._ignored.append("'scheduler', so nobody is nudged")
            stored = {"noEffectNudge": {"enabled": False}, "maxSignalsPerActivation": 1}
        kept: dict[str, Any] = {}
        for key, value in (stored or {}).items():
            if isinstance(value, dict) and isinstance(rules := value.get("rules"), list):
                value = value | {"rules": [self._rule(key, *each) for each in enumerate(rules)]}
            try:
                one = self._part(SchedulerSettings, {key: value}, "scheduler")
            except _RefusedValue as error:
                self._ignored.append(f"{dotted(('scheduler', key))}, as {error}")
                safe = 1 if key == "maxSignalsPerActivation" else {"enabled": False}
                with suppress(ValidationError):  # The keys that take neither have no effect.
                    kept |= _given(SchedulerSettings.model_validate({key: safe}))
            else:
                kept |= _given(one)
        return SchedulerSettings().model_copy(update=kept)

    def _rule(self, monitor: str, index: int, stored: Any) -> MonitorRule:
        try:
            return self._part(MonitorRule, stored, "scheduler", monitor, "rules", index)
        except _RefusedValue as error:
            self._ignored.append(f"a monitor's rule, as {error}")
            return MonitorRule(id=f"ignored {index}", agent="none", enabled=False)

    def _part(self, model: type[_Model], data: Any, *at: str | int) -> _Model:
        known, unknown = without_unknown_keys(model, data)
        self._ignored += [dotted((*at, *path)) for path in unknown]
        try:
            return model.model_validate(known)
        except ValidationError as error:
            first = error.errors()[0]
            why = first["msg"].removeprefix("Value error, ").partition(". ")[0].rstrip(".")
            raise _RefusedValue(f"{dotted((*at, *first['loc']))} is refused ({why})") from None

    def _advice(self, fault: str) -> str:
        is_default = self._project == DEFAULT_PROJECT
        again = "`meshpost reload`" if is_default else "`meshpost project add FILE` again"
        return f"{UNUSABLE}: {fault}. Mail is kept. Run {again}, or the release that stored them."


def _agent_field(entry: Any, key: str, otherwise: Any) -> Any:
    with suppress(ValidationError, TypeError, KeyError):
        return getattr(AgentSpec.model_validate({"command": ["any"], key: entry[key]}), key)
    return otherwise


def _runs_a_program(entry: dict[str, Any]) -> bool:
    return bool(entry.get("command") or entry.get("client")) and not entry.get("model")


def _given(section: Section) -> dict[str, Any]:
    return {name: getattr(section, name) for name in section.model_fields_set}
