"""The `scheduler:` block: the size of an activation, the nudges and the monitors."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from envelope.address import RESERVED, Address, is_channel, parse_name
from envelope.priority import Priority
from meshpost.text import quoted
from scheduler.config import template
from scheduler.config.section import Fault, KeyPath, Section, Source
from scheduler.config.values import (
    FOLDED,
    AgentName,
    Count,
    Milliseconds,
    NamedPriority,
    Period,
    Text,
    from_text,
)


def _recipient(typed: str) -> str:
    Address.parse(typed)
    return typed.strip().lower()


def _label(typed: str) -> str:
    name = parse_name(typed, "a sender")
    if name in RESERVED:  # A monitor quotes agents' errors, which must not pass for the operator's.
        raise Fault(f"The name {name!r} is reserved. Choose another.")
    return name


def _watched(typed: str) -> str:
    address = Address.parse(typed)
    if address.role or is_channel(address.name):
        raise Fault(f"{quoted(typed)} is not one agent. Write a rule for each agent to watch.")
    return typed.strip().lower()


Template = Annotated[Text, from_text(template.checked)]


class Nudge(Section):
    enabled: bool = False
    priority: NamedPriority = Priority.P2


class BackoffNudge(Nudge):
    message: Template
    initial_delay_ms: Milliseconds
    backoff_factor: Annotated[float, Field(ge=1)] = 2.0
    max_delay_ms: Milliseconds
    max_consecutive: Annotated[int, Field(ge=0)] = 3  # 0 is no cap.


class NoEffectNudge(BackoffNudge):
    enabled: bool = True
    message: Template = (
        "Your last turn ended with no effect that anyone else can see. Send a message with "
        "your result or what blocks you, submit the work, or say that you are waiting."
    )
    initial_delay_ms: Milliseconds = 30_000
    max_delay_ms: Milliseconds = 300_000


class FailedNudge(BackoffNudge):
    message: Template = "Your last turn failed. Check what it left undone, and try again."
    initial_delay_ms: Milliseconds = 60_000
    max_delay_ms: Milliseconds = 900_000


class AllQuietNudge(Nudge):
    message: Template = (
        "Nobody in {{project}} is working, and no mail is waiting. Hand out the next step, "
        "or submit the work if it is finished."
    )
    target_agent: AgentName = "pm"
    cooldown_ms: Milliseconds = 300_000


class Alert(Section):
    """The keys that a monitor sets for all its rules, and a rule for itself."""

    recipient: Annotated[str, from_text(_recipient)] = "pm"
    sender: Annotated[str, from_text(_label)] = "monitor"
    priority: NamedPriority = Priority.P2
    initial_delay_ms: Milliseconds = 1_800_000
    repeat_delay_ms: Period = 900_000
    message: Template = "{{agent}} needs attention."


class MonitorRule(Alert):
    id: str = ""  # Filled in by its monitor.
    enabled: bool = True
    agent: Annotated[str, from_text(_watched)]


class Monitor(Alert):
    enabled: bool = False
    rules: list[MonitorRule] = Field(default_factory=list)

    @field_validator("rules")
    @classmethod
    def _fill_in(cls, rules: list[MonitorRule], info: ValidationInfo) -> list[MonitorRule]:
        shared = {key: info.data[key] for key in Alert.model_fields if key in info.data}
        filled: dict[str, MonitorRule] = {}
        for index, rule in enumerate(rules):
            # Sends are recorded by rule, so two rules for one agent need two ids.
            fallback = f"{rule.agent}:{index + 1}" if rule.agent in filled else rule.agent
            rule_id = rule.id or fallback
            if rule_id in filled:
                raise Fault(f"Two rules have the id {quoted(rule_id)}. Rename one.", index, "id")
            unset = {key: shared[key] for key in shared.keys() - rule.model_fields_set}
            filled[rule_id] = rule.model_copy(update={**unset, "id": rule_id})
        return list(filled.values())


class QuietAgentMonitor(Monitor):
    message: Template = "{{agent}} has been quiet for {{quietMinutes}} min, since {{quietSince}}."


class FailedAgentMonitor(Monitor):
    message: Template = (
        "{{agent}} failed {{failedMinutes}} min ago, and has not run since. {{error}}"
    )


class SchedulerSettings(Section):
    kind: Annotated[Literal["nonpreemptive-signals", "nonpreemptive-mailbox"], FOLDED] = (
        "nonpreemptive-signals"
    )
    interval_ms: Milliseconds | None = None  # Accepted, with no effect: nothing polls.
    max_signals_per_activation: Count = 20
    no_effect_nudge: NoEffectNudge = NoEffectNudge()
    failed_nudge: FailedNudge = FailedNudge()
    all_quiet_nudge: AllQuietNudge = AllQuietNudge()
    quiet_agent_monitor: QuietAgentMonitor = QuietAgentMonitor()
    failed_agent_monitor: FailedAgentMonitor = FailedAgentMonitor()

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        if "maxPromptMessages" in given:  # Suzumio's older name, which yields to the newer.
            given.setdefault("maxSignalsPerActivation", given.pop("maxPromptMessages"))
        return given

    def addresses(self) -> Iterator[tuple[KeyPath, str]]:
        """Each address that an enabled nudge or monitor names, after the keys that lead to it."""
        if self.all_quiet_nudge.enabled:
            yield ("allQuietNudge", "targetAgent"), self.all_quiet_nudge.target_agent
        for key, monitor in (
            ("quietAgentMonitor", self.quiet_agent_monitor),
            ("failedAgentMonitor", self.failed_agent_monitor),
        ):
            for index, rule in enumerate(monitor.rules):
                if monitor.enabled and rule.enabled:
                    yield (key, "rules", index, "agent"), rule.agent
                    yield (key, "rules", index, "recipient"), rule.recipient
