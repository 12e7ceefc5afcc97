"""A limit that the whole node shares, and that whoever fills it must not keep from the others."""

from collections.abc import Callable

RESERVE = 100  # What each may have even when others have filled the limit, or the limit if less.


def has_room(total: int, limit: int, own: Callable[[int], int], is_operator: bool = False) -> bool:
    """`own` counts what the asker has, up to the number that it is given."""
    if total < limit:
        return True
    reserve = min(RESERVE, limit)
    # Names cost nothing, so the reserves together have a limit too.
    return (is_operator or total < 2 * limit) and own(reserve) < reserve
