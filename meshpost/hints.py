"""Names from `typing`, without the time to import it: a third of what Python takes to start.

A type checker sees the real ones. At run time they only have to stand in an annotation. What
`meshpost send` and `meshpost.Client` load takes them from here; all else uses `typing`.
"""

__all__ = ["TYPE_CHECKING", "Any", "NoReturn", "Self", "TypeVar"]

TYPE_CHECKING = False

if TYPE_CHECKING:
    from typing import Any, NoReturn, Self, TypeVar
else:
    Any = NoReturn = Self = object

    def TypeVar(name):
        return object
