"""The `meshpost` command. Agents run it at every step, so each part is imported only when used."""

import gc
import os
import sys

from meshpost.errors import INTERRUPTED


def main() -> None:
    try:
        if "hook" in sys.argv:  # It runs after every tool call, and cannot afford click.
            from node.agents.hooks import answering

            if options := answering.options_in(sys.argv[1:]):
                answering.run(**options)
        gc.disable()  # Importing makes many objects, and next to no garbage.
        _exit_if_quick(sys.argv[1:])
        from node.cli.root import run

        _collect_from_now_on()
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def _exit_if_quick(args: list[str]) -> None:
    # msgpack imports `datetime`, which on 3.11 builds each class in Python, and then takes C's.
    in_c = __import__("_datetime")
    sys.modules.setdefault("datetime", in_c)
    from node.cli import quick

    if command := quick.command_in(args):
        _collect_from_now_on()
        os._exit(quick.run(command))  # All is flushed, and taking Python apart takes long.
    if sys.modules["datetime"] is in_c:
        del sys.modules["datetime"]


def _collect_from_now_on() -> None:
    gc.freeze()
    gc.enable()
