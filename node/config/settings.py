"""What node.yaml says: the node itself, its policy, its limits and the project `default`."""

import time
from functools import cached_property
from typing import Annotated, Any, ClassVar, get_args, get_type_hints

from pydantic import (
    AfterValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    create_model,
)
from pydantic.alias_generators import to_camel

from envelope.address import DEFAULT_PROJECT, Address, is_channel
from envelope.card import MAX_ADDRESSES
from envelope.endpoint import Endpoint
from envelope.files import FILES_CEILING
from envelope.limits import BODY_CEILING, Limits
from meshpost.errors import BadInput
from meshpost.units import HOUR, show_duration, show_size
from node.config.endpoints import DEFAULT_LISTEN, is_dialable
from node.config.nats import Nats
from node.config.policy import RuleSpec
from node.notices.spec import Notices
from scheduler.config.section import Fault, Section
from scheduler.config.spec import ProjectSpec, Team
from scheduler.config.values import ONE_OR_LIST, OR_NONE, Count, Duration, Size, from_text, name_of
from scheduler.timers.schedule import Schedule


def _endpoint(value: Any) -> Endpoint:
    if not isinstance(value, str | int | Endpoint):
        raise Fault('It takes HOST:PORT. Put an IPv6 address in quotes: "[::1]:7411".')
    port = str(value).strip().removeprefix(":")
    if port.isdigit() and len(port) <= 5:
        raise Fault(
            f"A port needs its host, as in 127.0.0.1:{port}. To listen for other machines, "
            f"write 0.0.0.0:{port}."
        )
    try:
        return Endpoint.parse(str(value))
    except BadInput as error:
        raise Fault(str(error)) from None


def _dialable(endpoint: Endpoint) -> Endpoint:
    if not is_dialable(endpoint):
        raise Fault(f"No peer can dial {endpoint}. Write this machine's name or IP, and its port.")
    return endpoint


def _elsewhere(typed: str) -> str:
    try:
        address = Address.parse(typed)
    except BadInput as error:
        raise Fault(str(error)) from None
    if address.node is None or address.role or is_channel(address.name):
        raise Fault("Name someone on another node, as in user@laptop.")
    return f"{address.local_part()}@{address.node}"


HostPort = Annotated[Endpoint, PlainValidator(_endpoint), PlainSerializer(str, return_type=str)]


class NodeSettings(Section):
    needs_value = frozenset({"listen"})

    name: Annotated[str, name_of("a node")] | None = None
    listen: Annotated[HostPort | None, OR_NONE] = DEFAULT_LISTEN  # None only dials out.
    advertise: Annotated[
        list[Annotated[HostPort, AfterValidator(_dialable)]],
        Field(max_length=MAX_ADDRESSES),
        ONE_OR_LIST,
    ] = Field(default_factory=list)
    relay: bool = False
    nats: Nats = None
    operator: Annotated[str, from_text(_elsewhere)] | None = None


def _limit_fields() -> dict[str, Any]:
    written_as = {("size",): Size, ("duration",): Duration, (): Count}
    return {
        name: (written_as[get_args(hint)[1:]], Limits._field_defaults[name])
        for name, hint in get_type_hints(Limits, include_extras=True).items()
    }


_LimitsSection = create_model("LimitsSection", __base__=Section, **_limit_fields())


def _read_limits(value: Any, info: ValidationInfo) -> Limits:
    written = value._asdict() if isinstance(value, Limits) else value
    limits = Limits(**dict(_LimitsSection.model_validate(written, context=info.context)))
    if limits.body > BODY_CEILING:
        raise Fault(f"A frame has no room for it. Use at most {show_size(BODY_CEILING)}.", "body")
    if limits.files > FILES_CEILING:
        raise Fault(f"A frame has no room for their names. Use at most {FILES_CEILING}.", "files")
    for name, limit in limits._asdict().items():
        if limit == 0 and name != "free_disk":
            raise Fault("0 would allow nothing. Write a size such as 64m.", to_camel(name))
    return limits


def _write_limits(limits: Limits) -> dict[str, Any]:
    return {to_camel(name): limit for name, limit in limits._asdict().items()}


def _schedule(typed: str) -> str:
    interval = Schedule.parse(typed, None, time.time()).interval
    if interval and interval < HOUR:
        raise Fault(f'That is every {show_duration(interval)}. For each morning, write "08:00".')
    return typed


class NodeConfig(Team):
    belongs_under: ClassVar[dict[str, str]] = dict.fromkeys(NodeSettings.model_fields, "node")

    node: NodeSettings = NodeSettings()
    policy: list[RuleSpec] = Field(default_factory=list)
    notices: Notices = Field(default_factory=list)
    digest: Annotated[str, from_text(_schedule)] | None = None
    limits: Annotated[Limits, PlainValidator(_read_limits), PlainSerializer(_write_limits)] = (
        Limits()
    )

    @cached_property
    def project(self) -> ProjectSpec:
        shared = {key: getattr(self, key) for key in Team.model_fields}
        return ProjectSpec(name=DEFAULT_PROJECT, **shared)
