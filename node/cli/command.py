"""What every command shares: `--json`, `--as`, `--home`, `--on`, examples, and dashed bodies."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import click

from meshpost.errors import BadInput
from meshpost.text import did_you_mean, quoted
from node.cli.invocation import Invocation as Invocation
from node.cli.terminal.output import name_node

# They work on this machine's files or processes, and not only through a running node.
LOCAL_COMMANDS = (
    *("demo", "init", "up", "config", "backup", "restore", "service", "completion", "image"),
    *("pair", "save", "doctor", "connect", "disconnect", "mcp", "hook", "run-model", "run-client"),
    *("run-a2a", "ssh-pair", "ssh-link"),
)
_OPTION = re.compile(r"--[A-Za-z][\w-]*(=.*)?|-[A-Za-z][\w=-]*", re.DOTALL)


def _remember(ctx: click.Context, param: click.Parameter, value: str | bool | None) -> None:
    # An empty value is mostly an unset shell variable, and must not mean the default home or agent.
    if value == "":
        raise click.UsageError(f"{param.opts[0]} is empty. Give it a value, or leave it out.", ctx)
    if value and param.name:
        ctx.obj.remember(param.name, value)


def _shared_options() -> Iterable[click.Option]:
    for names, metavar, text in (
        (["--json"], None, "Print one JSON document."),
        (["--as", "agent"], "AGENT", "Act as this agent. Default: $MESHPOST_AGENT, else user."),
        (["--home", "named_home"], "DIR", "The node's home. Default: $MESHPOST_HOME."),
        (["--on"], "NODE", "Run it on a node that has this one as its admin."),
    ):
        yield click.Option(
            names,
            metavar=metavar,
            is_flag=metavar is None,
            help=text,
            expose_value=False,
            callback=_remember,
        )


class Command(click.Command):
    """Its epilog holds examples, one a line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.params += _shared_options()

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.obj.on and (name := ctx.command_path.split()[1:2]) and name[0] in LOCAL_COMMANDS:
            raise BadInput(f"`{name[0]}` makes sense only on this machine. Leave out --on.")
        name_node(ctx.obj.on, (*LOCAL_COMMANDS, "join"))
        return super().invoke(ctx)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for example in (self.epilog or "").splitlines():
                formatter.write(f"  {example}\n")


class TextCommand(Command):
    """Takes `- a list item` or `-5` as an argument, since no option is spelt like that."""

    dashed, spaced = "a body", "the body"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        valued = {
            name
            for param in self.params
            if isinstance(param, click.Option) and not param.is_flag
            for name in param.opts
        }
        options: list[str] = []
        loose: list[str] = []
        words = iter(args)
        for word in words:
            if word == "--":
                break
            if word not in valued:
                loose.append(word)
            elif (value := next(words, None)) is None:
                raise click.UsageError(f"{word} needs a value.", ctx)
            else:
                options += [word, value]
        rest, arguments = list(words), list[str]()
        for word in loose:
            (options if self.is_option(word, loose + rest, ctx) else arguments).append(word)
        arguments += rest
        try:
            return super().parse_args(ctx, [*options, "--", *arguments])
        except click.NoSuchOption as error:
            advice = f"Put -- before {self.dashed} that starts with a dash."
            if error.option_name == "--attach":
                advice = "Only send, ask, reply, task and done carry files."
            raise click.UsageError(f"{error.format_message()} {advice}", ctx) from None
        except click.UsageError:
            room = [param.nargs for param in self.params if isinstance(param, click.Argument)]
            if -1 not in room and len(arguments) > sum(room):
                advice = f"Put {self.spaced} in quotes."
                advice += " Put --attach before each path." if "--attach" in options else ""
                advice += " Put several ids after --after in quotes." * ("--after" in options)
                raise click.UsageError(f"Too many arguments. {advice}", ctx) from None
            raise

    def is_option(self, word: str, words: list[str], ctx: click.Context) -> bool:
        """`words` are all but the options that take a value."""
        return _OPTION.fullmatch(word) is not None


class Group(Command, click.Group):
    """Without a subcommand it runs its own function if it has one, or else shows its help."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self.no_args_is_help, self.invoke_without_command = False, True
        self.callback = self.callback or _show_help
        return super().parse_args(ctx, args)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0].lower()
        command = self.get_command(ctx, name)
        if command is None and not ctx.resilient_parsing:
            nearest = did_you_mean(name, self.list_commands(ctx))
            raise click.UsageError(f"There is no command {quoted(args[0])}. {nearest}", ctx)
        return name, command, args[1:]


def _show_help() -> None:
    ctx = click.get_current_context()
    if ctx.invoked_subcommand is None:
        click.echo(ctx.get_help())


def command(
    *examples: str, name: str | None = None, under: Group | None = None, text: bool = False
) -> Callable[[Callable[..., None]], Command]:
    """Make a command of a function that takes the `Invocation`. `text`: it takes a body."""

    def decorate(function: Callable[..., None]) -> Command:
        kind = TextCommand if text else Command
        made = click.command(name, kind, epilog="\n".join(examples))(click.pass_obj(function))
        if under is not None:
            under.add_command(made)
        return made

    return decorate


def listing(*examples: str) -> Callable[[Callable[..., None]], Group]:
    """Make a command that has subcommands, and that runs the function when given none."""

    def decorate(function: Callable[..., None]) -> Group:
        @click.pass_context
        def run(ctx: click.Context, /, **options: Any) -> None:
            if ctx.invoked_subcommand is None:
                function(ctx.obj, **options)

        return Group(
            function.__name__,
            callback=run,
            params=vars(function).get("__click_params__", [])[::-1],
            help=function.__doc__,
            epilog="\n".join(examples),
            subcommand_metavar="[COMMAND]",
        )

    return decorate
