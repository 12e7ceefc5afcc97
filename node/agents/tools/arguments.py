"""A tool's arguments: the schema that a model is shown, and reading what it gives."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError
from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema

from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.text import did_you_mean, quoted

# Codex gives up on a tool call after 60 s.
LONGEST_WAIT = 50

T = TypeVar("T")
Unlisted = SkipJsonSchema[T]  # A rare argument, which is taken but costs no tokens.

Texts = Annotated[
    list[str] | None,
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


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
            known = [field.alias or name for name, field in cls.model_fields.items()]
            faults = [
                f"There is no argument {quoted(name)}. {did_you_mean(name, known)}".strip()
                if each["type"] == "extra_forbidden"
                else f"{name}: {each['msg']}."
                for each in error.errors()[:5]
                for name in [".".join(map(str, each["loc"]))]
            ]
            raise BadInput(f"{' '.join(faults)} Call again with: {', '.join(known)}.") from None
