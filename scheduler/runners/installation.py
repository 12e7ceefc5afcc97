"""How the node starts a process: the words that run this meshpost, and what it inherits."""

import os
import sys
from pathlib import Path

# -P keeps a folder named `node` in the working directory from being taken for the package.
AS_MODULE = ("-P", "-m", "node")
MESHPOST = (sys.executable, *AS_MODULE)


def this_meshpost() -> list[str]:
    """For a file that people read: the installed script, where there is one."""
    script = Path(sys.executable).with_name("meshpost")
    return [str(script)] if os.access(script, os.X_OK) else list(MESHPOST)


def inherited() -> dict[str, str]:
    """All but meshpost's own variables, which would give it another's home or identity."""
    return {name: value for name, value in os.environ.items() if not name.startswith("MESHPOST_")}
