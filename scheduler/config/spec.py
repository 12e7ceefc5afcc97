"""A project as its file describes it: its agents, channels, toolpacks and scheduler settings."""

from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from envelope.address import (
    DEFAULT_PROJECT,
    MAX_NAME,
    RESERVED,
    USER,
    Address,
    is_channel,
    parse_name,
)
from envelope.status import MAX_AGENTS
from meshpost.text import did_you_mean, quoted
from scheduler.config.agent_spec import AgentSpec, DockerSpec, Mount
from scheduler.config.budget_spec import BudgetSpec
from scheduler.config.section import Fault, Section
from scheduler.config.settings import MonitorRule, SchedulerSettings
from scheduler.config.values import ONE_OR_LIST, AgentName, FilePath, from_text, name_of

__all__ = [
    "AgentSpec",
    "DockerSpec",
    "MonitorRule",
    "Mount",
    "ProjectSpec",
    "SchedulerSettings",
    "Team",
]

STANDING_CHANNELS = ("#project", "#blocked")


def _channel(typed: str) -> str:
    return "#" + parse_name(typed.strip().removeprefix("#"), "a channel")


def agent_names(key: str, count: int | None) -> list[str]:
    """`worker` with `count: 2` is worker-1 and worker-2."""
    return [f"{key}-{n + 1}" for n in range(count)] if count else [key]


class Team(Section):
    """The keys that a project file and node.yaml share."""

    needs_value = frozenset({"budget"})

    agents: dict[AgentName, AgentSpec] = Field(default_factory=dict)
    channels: Annotated[list[Annotated[str, from_text(_channel)]], ONE_OR_LIST] = Field(
        default=list(STANDING_CHANNELS)
    )
    toolpacks: Annotated[list[FilePath], ONE_OR_LIST] = Field(default_factory=list)
    scheduler: SchedulerSettings = SchedulerSettings()
    budget: BudgetSpec | None = None

    @property
    def all_channels(self) -> list[str]:
        return list(dict.fromkeys([*STANDING_CHANNELS, *self.channels]))

    def roster(self) -> dict[str, AgentSpec]:
        """Every agent by name, in file order."""
        roster: dict[str, AgentSpec] = {}
        for key, agent in self.agents.items():
            single = agent.model_copy(update={"count": None}) if agent.count else agent
            for name in agent_names(key, agent.count):
                if name in RESERVED:
                    raise Fault(f"The name {name!r} is reserved. Choose another.", "agents", key)
                if len(name) > MAX_NAME:
                    advice = f"With its number the name is over {MAX_NAME} characters. Shorten it."
                    raise Fault(advice, "agents", key)
                if name in roster:
                    advice = f"A count makes two agents named {name!r}. Rename one."
                    raise Fault(advice, "agents", key)
                roster[name] = single
            if len(roster) > MAX_AGENTS:
                advice = f"A node has at most {MAX_AGENTS:,} agents. Move some to another node."
                raise Fault(advice, "agents", key)
        return roster

    @field_validator("agents", mode="before")
    @classmethod
    def _refuse_repeats(cls, agents: Any) -> Any:
        seen = set()
        for typed in agents if isinstance(agents, dict) else ():
            name = str(typed).strip().lower()
            if name in seen:
                advice = f"{quoted(name)} is repeated: names ignore letter case. Rename one."
                raise Fault(advice, typed)
            seen.add(name)
        return agents

    @model_validator(mode="after")
    def _check_roster(self) -> Self:
        self.roster()
        return self


class ProjectSpec(Team):
    name: Annotated[str, name_of("a project")]
    task: str | None = None

    @model_validator(mode="after")
    def _check_file(self, info: ValidationInfo) -> Self:
        """Only a project file lists all of its agents: node.yaml's can be added by command."""
        if info.context is None:
            return self
        if self.name == DEFAULT_PROJECT:
            raise Fault("node.yaml describes the project 'default'. Choose another name.", "name")
        if not self.agents:
            raise Fault("A project needs an agent. Add one under agents.", "agents")
        roster, channels = self.roster(), set(self.all_channels)
        for path, typed in self.scheduler.addresses():
            project, name, node = address = Address.parse(typed)
            elsewhere = node is not None or project not in (None, self.name)
            if elsewhere or address.role or (name == USER and path[-1] == "recipient"):
                continue
            known = channels if is_channel(name) else roster
            if name not in known:
                advice = did_you_mean(name, known, f"Add it, or set {path[-1]} to one that is.")
                raise Fault(f"{name!r} is not in this project. {advice}", "scheduler", *path)
        return self
