"""What a process that the node starts takes over from the node's environment."""

import os


def inherited() -> dict[str, str]:
    """All but meshpost's own variables, which would give it another's home or identity."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MESHPOST_")}
