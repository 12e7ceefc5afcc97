"""Where a home is, as text. A client finds its node without the time to import pathlib."""

import os
import sys

SOCKET = "node.sock"
# sockaddr_un has 104 bytes for the path on macOS and 108 on Linux, with the closing NUL.
MAX_SOCKET_PATH = 103

_DATA_FOLDERS = {"linux": ".local/share", "darwin": "Library/Application Support"}


def named_or_default_home(explicit: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """The home that was named, else MESHPOST_HOME, else the platform's user data folder."""
    return explicit or os.environ.get("MESHPOST_HOME") or _default_home()


def _default_home() -> str:
    """platformdirs takes as long to import as Python to start, so it has only the rare cases."""
    user, data = os.environ.get("HOME", ""), os.environ.get("XDG_DATA_HOME")
    if sys.platform in _DATA_FOLDERS and "ANDROID_DATA" not in os.environ:
        if not data and user.startswith("/"):
            return os.path.join(user, _DATA_FOLDERS[sys.platform], "meshpost")  # noqa: PTH118
        if data and data.startswith("/") and sys.platform == "linux":
            return os.path.join(data, "meshpost")  # noqa: PTH118
    import platformdirs

    return platformdirs.user_data_dir("meshpost")


def absolute(path: str) -> str:
    """As pathlib spells it, which keeps `..`, since the folder before it may be a link."""
    if ".." not in path:
        return os.path.abspath(path)  # noqa: PTH100
    from pathlib import Path

    return str(Path(path).absolute())
