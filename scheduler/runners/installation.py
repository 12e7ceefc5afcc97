"""How the node starts a process: the words that run this meshpost, and what it inherits."""

import os
import site
import sys
import sysconfig
from functools import cache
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


def with_meshpost(environment: dict[str, str]) -> dict[str, str]:
    """Last on its PATH, because that folder holds this installation's python3 too."""
    path = environment.get("PATH") or os.defpath
    return environment | {"PATH": path + os.pathsep + _scripts_folder()}


@cache
def _scripts_folder() -> str:
    """Where the installer put the `meshpost` command."""
    for_user = Path(__file__).is_relative_to(site.getusersitepackages())
    scheme = sysconfig.get_preferred_scheme("user" if for_user else "prefix")
    return sysconfig.get_path("scripts", scheme)
