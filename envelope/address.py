"""Names and addresses: `[project/]agent[@node]`, `#channel[@node]` and `any:role`."""

import re
from functools import lru_cache
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted

MAX_NAME = 64
DEFAULT_PROJECT = "default"
USER = "user"
POSTMASTER = "postmaster"  # The sender of bounces.
RESERVED = (USER, POSTMASTER)

# Names become folder names, so one of dots alone is not allowed.
_NAME = rf"(?=\.*[a-z0-9_-])[a-z0-9._-]{{1,{MAX_NAME}}}"
_ADDRESS = re.compile(rf"(?:({_NAME})/)?((?:#|any:)?{_NAME})(?:@({_NAME}))?")
_LOCAL_PART = re.compile(
    rf"(?:(?!{DEFAULT_PROJECT}/){_NAME}/(?!(?:{'|'.join(RESERVED)})$))?#?{_NAME}"
)
_NAME_RULE = f"Use up to {MAX_NAME} characters of a-z 0-9 . _ -"


class Address(NamedTuple):
    """An address as typed. The sender's project and node fill in what is missing."""

    project: str | None
    name: str
    node: str | None

    @classmethod
    def parse(cls, typed: str) -> "Address":
        match = _ADDRESS.fullmatch(typed.strip().lower())
        if match is None:
            raise BadInput(
                f"{quoted(typed)} is not an address. Write agent@node, project/agent@node, "
                f"#channel or any:role. {_NAME_RULE} in each name."
            )
        return cls(*match.groups())

    @property
    def role(self) -> str | None:
        return self.name.removeprefix("any:") if self.name.startswith("any:") else None

    def local_part(self, project: str = DEFAULT_PROJECT) -> str:
        """The address without its node, for a sender in `project`."""
        return local_part(self.project or project, self.name)


def parse_name(typed: str, what: str) -> str:
    """The name of a node, project, agent or role, in lower case."""
    name = typed.strip().lower()
    if not re.fullmatch(_NAME, name):
        raise BadInput(f"{quoted(typed)} cannot be the name of {what}. {_NAME_RULE}")
    return name


def local_part(project: str, name: str) -> str:
    """The one spelling of an agent or channel on its node. The operator is in no project."""
    return name if project == DEFAULT_PROJECT or name in RESERVED else f"{project}/{name}"


def split_local_part(local: str) -> tuple[str, str]:
    project, _, name = local.rpartition("/")
    return project or DEFAULT_PROJECT, name


def whole_address(local: str, node: str) -> str:
    """An address that means the same whoever uses it."""
    return f"{local if local in RESERVED else '/'.join(split_local_part(local))}@{node}"


@lru_cache(1_024)  # A batch of mail repeats its addresses.
def _is_local_part(text: str) -> bool:
    return _LOCAL_PART.fullmatch(text) is not None


def is_local_part(text: str) -> bool:
    """Whether `text` is spelled as `local_part` spells it. A second spelling would dodge rules."""
    return len(text) <= 3 * MAX_NAME and _is_local_part(text)


def is_whole(text: str) -> bool:
    """Whether `text` is a local part with its node."""
    local, _, node = text.partition("@")
    return is_local_part(local) and re.fullmatch(_NAME, node) is not None


def is_role(local: str) -> bool:
    return ":" in local


def is_channel(local: str) -> bool:
    return "#" in local
