"""The words that run this meshpost, whatever the PATH and the working directory."""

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
