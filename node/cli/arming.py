"""What every kind of `watch` shares: its options, arming, and `--block`. And timers' warnings."""

import re
import signal
from collections.abc import Callable
from typing import Any

import click

from meshpost import Client
from meshpost.errors import MeshpostError, NodeDown, Refused, TimedOut
from meshpost.records import Notice, Sentinel, Timer
from meshpost.text import flattened
from meshpost.units import MAX_DURATION, MINUTE
from node.cli.command import Command, Group, Invocation, TextCommand
from node.cli.mail import mark_read
from node.cli.terminal.messages import format_message, relative
from node.cli.terminal.output import emit, note, paint, short, warn, write
from node.cli.terminal.waiting import slow
from node.cli.values import address, duration, priority

DEFAULT_LIFETIME = "30m"
# Seconds past a sentinel's time for which `--block` still waits for a node that is down.
NODE_GRACE = MINUTE
EXIT_CODES = {"matched": 0, "exhausted": TimedOut.exit_code, "killed": MeshpostError.exit_code}

_OPTIONS: tuple[tuple[str, Any, str, Any, str], ...] = (
    ("--notify", address, "ADDRESS", None, "Who gets the notice. Default: you."),
    ("-p --priority", priority, "P0..P3", "P2", "The notice's priority."),
    ("--for lifetime", duration, "D", DEFAULT_LIFETIME, "Give up after this long."),
    ("--every", duration, "D", None, "Look this often. Each kind has its own default."),
    ("--and-file", str, "PATH", None, "This file must also exist, and not be empty."),
    ("--rearm", int, "N", 0, "When time runs out, say so and start again, up to N times."),
)
_BLOCK = "Wait here, and print the notice. Exit 0 on a match, 4 if time ran out, 1 if killed."


class KindCommand(TextCommand):
    """Takes a pattern such as `--FAIL` or `-passed`, if an argument would be missing without it."""

    dashed, spaced = "an argument", "a pattern or a path"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["needs_pattern"] = not any(word.partition("=")[0] == "--stall" for word in args)
        return super().parse_args(ctx, args)

    def is_option(self, word: str, words: list[str], ctx: click.Context) -> bool:
        params = self.get_params(ctx)
        known = {name for each in params if isinstance(each, click.Option) for name in each.opts}

        def is_known(word: str) -> bool:
            return word.partition("=")[0] in known or bool(re.fullmatch(r"-p[Pp]?\d", word))

        has_pattern = any(each.name == "pattern" for each in params)
        if is_known(word) or not (has_pattern and ctx.meta["needs_pattern"]):
            return super().is_option(word, words, ctx)
        spare = sum(not is_known(each) for each in words) > sum(
            isinstance(each, click.Argument) for each in params
        )
        return spare and super().is_option(word, words, ctx)


def kind(
    watch: Group, *examples: str, lifetime: str = DEFAULT_LIFETIME
) -> Callable[[Callable[..., None]], Command]:
    """Make a subcommand of `watch`, with the options that every sentinel takes."""

    def decorate(function: Callable[..., None]) -> Command:
        function = click.pass_obj(function)
        own = vars(function).pop("__click_params__")[::-1]
        shared = [
            click.Option(
                names.split(),
                type=convert,
                metavar=metavar,
                default=default,
                help=f"{text} Default: {default}." if default else text,
            )
            for names, convert, metavar, usual, text in _OPTIONS
            for default in [lifetime if usual == DEFAULT_LIFETIME else usual]
        ]
        params = [*own, *shared, click.Option(["--block"], is_flag=True, help=_BLOCK)]
        made = click.command(cls=KindCommand, params=params, epilog="\n".join(examples))(function)
        watch.add_command(made)
        return made

    return decorate


def arm(cli: Invocation, kind_name: str, /, block: bool, **given: Any) -> None:
    with cli.client() as client:
        if block:  # `timeout` and service managers end a script with SIGTERM.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
        sentinel = client.watch(kind_name, **{n: v for n, v in given.items() if v != ()})
        for warning in sentinel.warnings:
            warn(warning)
        if block:
            notice = _block(client, sentinel, given["lifetime"])
            if cli.json:
                emit(notice.to_json())
            else:
                write(format_message(notice.to_json()))
            if notice.leased:
                mark_read(client, [notice.id], None)
            is_stall = notice.state == "exhausted" and (notice.data or {}).get("stalled")
            click.get_current_context().exit(EXIT_CODES["killed" if is_stall else notice.state])
    if cli.json:
        emit(sentinel.to_json())
    else:
        waiting = paint(f"waiting for {sentinel.waiting_for}")
        write(f"{sentinel.id}  {paint(sentinel.state, fg='yellow')}  {waiting}\n")
        note(f"{sentinel.notify} hears of it {relative(sentinel.expires_at)} at the latest.")


def with_warnings(client_method: Callable[..., Timer]) -> Callable[..., Timer]:
    def set_and_warn(*args: str, **how: str) -> Timer:
        timer = client_method(*args, **how)
        for warning in timer.warnings:
            warn(warning)
        return timer

    return set_and_warn


def _block(client: Client, sentinel: Sentinel, lifetime: float) -> Notice:
    current, timeout = sentinel.id, min(lifetime + NODE_GRACE, MAX_DURATION)
    try:
        with slow(f"Waiting for {sentinel.waiting_for}.") as on_wait:
            while True:
                try:
                    notice = client.wait_for(
                        current, timeout, follow=False, on_wait=on_wait, ack=False
                    )
                except TimedOut:
                    continue  # The node is up, so the end will come.
                if notice.rearmed_as is None:
                    return notice
                current = notice.rearmed_as
                note(flattened(notice.body))
                if notice.leased:
                    mark_read(client, [notice.id], None)
    except KeyboardInterrupt:
        _cancel(client, current)
        raise


def _cancel(client: Client, sentinel_id: str | None) -> None:
    while sentinel_id:
        try:
            client.cancel_sentinel(sentinel_id)
            return
        except Refused:  # It has just ended, and may have been armed again.
            sentinel_id = client.call("watch.wait", id=sentinel_id)["successor"]
        except NodeDown:
            cancel = f"`meshpost watch cancel {short(str(sentinel_id))}`"
            warn(f"The node is down, so the sentinel stays armed. End it later with {cancel}.")
            return
