"""The one place where an error becomes a line and an exit code, and a warning a line."""

import os
import warnings
from collections.abc import Callable

from meshpost.errors import MeshpostError, MeshpostWarning
from meshpost.hints import Any
from node.cli.terminal.output import complain, warn


def exit_code_of(command: Callable[[], int]) -> int:
    try:
        with warnings.catch_warnings(action="always", category=MeshpostWarning):
            _show_warnings_plainly()
            return command()
    except MeshpostError as error:
        complain(str(error))
        return error.exit_code
    except OSError as error:
        complain(f"{error.filename or 'Input or output failed'}: {error.strerror or error}.")
        # If it was stdout that failed, Python would try it again on leaving, and say so at length.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return MeshpostError.exit_code


def _show_warnings_plainly() -> None:
    """Show each of the node's warnings as one line, however many calls repeat it."""
    shown: set[str] = set()
    show_other = warnings.showwarning

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if not isinstance(message, MeshpostWarning):
            show_other(message, *where, **more)
        elif (line := str(message)) not in shown:
            shown.add(line)
            warn(line)

    warnings.showwarning = show
