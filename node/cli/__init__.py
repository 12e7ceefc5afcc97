"""The `meshpost` command. Agents run it at every step, so each part is imported only when used."""

import sys

INTERRUPTED = 130  # What a shell reports after Ctrl-C.


def main() -> None:
    try:
        if "hook" in sys.argv:  # It runs after every tool call, and cannot afford click.
            from node.agents.hooks import answering

            if options := answering.options_in(sys.argv[1:]):
                answering.run(**options)
        from node.cli.root import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
