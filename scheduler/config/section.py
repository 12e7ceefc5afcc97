"""The base of every block in a configuration file: camelCase keys, and no unknown ones."""

from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel

from meshpost.text import did_you_mean

KeyPath = tuple[str | int, ...]


class Source(NamedTuple):
    """The validation context while a person's file is read. Stored JSON has none."""

    folder: Path


class Nothing(str):
    """An unquoted `null`, `~` or gap: no value for a key, but text in a command or `env`."""


class Fault(ValueError):
    """What is wrong and what to do, about a key at or below the value being validated."""

    def __init__(self, advice: str, *path: str | int) -> None:
        super().__init__(advice)
        self.path: KeyPath = path


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        populate_by_name=True,
        allow_inf_nan=False,
    )

    # A key with no value takes its default, except these, where that would allow more than was
    # meant: an empty `docker:` must not run the command on the host.
    needs_value: ClassVar[frozenset[str]] = frozenset()
    # Keys that people write here by mistake, and the key that each belongs under.
    belongs_under: ClassVar[dict[str, str]] = {}

    @classmethod
    def prepare(cls, given: dict[str, Any], source: Source | None) -> dict[str, Any]:
        """A subclass's chance to rewrite its keys before they are validated."""
        return given

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, written: Any, info: ValidationInfo) -> Any:
        if written is None or isinstance(written, Nothing):
            written = {}
        if not isinstance(written, dict):
            return written
        given: dict[str, Any] = {}
        for key, value in written.items():
            if not isinstance(value, Nothing):
                given[key] = value
            elif key in cls.needs_value:
                if not value:
                    raise Fault("It has no value. Give it one, or remove the key.", key)
                given[key] = None
        prepared = cls.prepare(dict(given), info.context)
        if info.context is not None:
            cls._refuse_unknown([key for key in written if key in prepared or key not in given])
        return prepared

    @classmethod
    def _refuse_unknown(cls, keys: list[str]) -> None:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in keys:
            if key in cls.belongs_under:
                raise Fault(f"Unknown key here. Put it under {cls.belongs_under[key]}.", key)
            if key not in known:
                advice = did_you_mean(key, known, f"The keys here are {', '.join(known)}.")
                raise Fault(f"Unknown key. {advice}", key)
