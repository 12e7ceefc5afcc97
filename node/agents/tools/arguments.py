"""The arguments of each tool. A class's docstring is what the model reads, so each word costs."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.text import did_you_mean, quoted

# Codex gives up on a tool call after 60 s.
LONGEST_WAIT = 50

Priority = Annotated[str, Field(json_schema_extra={"enum": ["P0", "P1", "P2", "P3"]})]


class _Terse(GenerateJsonSchema):
    """No titles, defaults or unions with null: they cost tokens, and some providers refuse them."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])


class Arguments(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)

    @classmethod
    def offered(cls) -> Json:
        whole = cls.model_json_schema(schema_generator=_Terse)
        return {key: whole[key] for key in ("type", "properties", "required") if key in whole}

    @classmethod
    def read(cls, given: Json) -> Self:
        """Models fill in the arguments that they do not want with null or with empty text."""
        try:
            return cls.model_validate(
                {
                    name: value
                    for name, value in given.items()
                    if value is not None and (value != "" or name == "body")
                }
            )
        except ValidationError as error:
            known = list(cls.offered()["properties"])
            faults = [
                f"There is no argument {quoted(name)}. {did_you_mean(name, known)}".strip()
                if each["type"] == "extra_forbidden"
                else f"{name}: {each['msg']}."
                for each in error.errors()[:5]
                for name in [".".join(map(str, each["loc"]))]
            ]
            raise BadInput(f"{' '.join(faults)} Call again with: {', '.join(known)}.") from None


class Send(Arguments):
    """Mail an agent, or answer a message. An answer comes later, as mail."""

    to: str | None = Field(
        None, description="name, name@node, #channel, any:role, or user (your operator)"
    )
    body: str
    reply_to: str | None = Field(None, description="A message's id. Makes `to` optional")
    priority: Priority = Field(
        "P3", description="P3 routine (default), P2 next turn, P1 next tool call, P0 interrupts"
    )


class Receive(Arguments):
    """Read your mail, most urgent first. A long message comes in parts: call again."""

    wait: float = Field(0, description=f"Seconds to wait for mail, up to {LONGEST_WAIT}")
    skip: bool = Field(False, description="Put a long message aside, unread")


class Agents(Arguments):
    """List the agents on all machines, with role and status."""

    match: str = Field("", description="Only lines with this text")


class Task(Arguments):
    """Give an agent work. You get mail when it is done, blocked or out of time."""

    to: str
    body: str
    priority: Priority = "P3"
    lifetime: str | None = Field(None, alias="for", description="Time allowed. Default 24h")


class Done(Arguments):
    """Finish a task that you were given, which tells its giver."""

    run: str = Field(description="The id of the run or the task")
    blocked: bool = False
    notes: str | None = None
    commit: str | None = None
    report: str | None = Field(None, description="Saved as report.md")


class Watch(Arguments):
    """Get mail when something happens, instead of polling. Returns at once."""

    kind: str
    args: list[str] = Field(default_factory=list)
    body: str | None = Field(None, description="at, every: the text to send")
    changed: bool | None = Field(None, description="file: wait for a change")
    match: str | None = Field(None, description="http: a regex for the reply")
    to: str | None = Field(None, description="Who gets the mail. Default: you")
    priority: Priority | None = None
    lifetime: str | None = Field(None, alias="for", description="Give up after. Default 30m")


class EndTurn(Arguments):
    """End your turn. New mail wakes you."""

    report: str = Field(
        "", description="Only when the whole project is finished: submits it for approval"
    )
