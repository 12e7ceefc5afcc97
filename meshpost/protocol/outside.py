"""The addresses of those who call a node's A2A gateway."""

OUTSIDE = "a2a"  # In the place of a project.


def is_outside(local: str) -> bool:
    return local.startswith(f"{OUTSIDE}/")
