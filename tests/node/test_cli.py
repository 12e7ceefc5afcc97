"""What the command line does with no node: help, usage and escaping."""

import pkgutil
import re
import shlex
import subprocess
import sys
import unicodedata
from pathlib import Path

import click
import pytest

from node.cli import commands
from node.cli.command import Invocation
from node.cli.root import HIDDEN, LISTED, Root, run
from node.cli.terminal.output import escape, escape_lines

ROOT = Root("meshpost")


def walk(command=ROOT, path=()):
    if path:
        yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


COMMANDS = {" ".join(path): command for path, command in walk()}


def test_the_table_and_the_folder_have_the_same_commands():
    files = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    assert sorted(name.replace("-", "_") for name in LISTED + HIDDEN) == sorted(files)


@pytest.mark.parametrize("name", LISTED + HIDDEN)
def test_a_file_holds_the_command_of_its_name(name):
    assert ROOT.get_command(click.Context(ROOT), name).name == name


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name, capsys):
    assert run([*name.split(), "--help"]) == 0
    assert f"{name.split()[0]}" in capsys.readouterr().out.partition("Examples:")[2]


@pytest.mark.parametrize("name", [n for n, c in COMMANDS.items() if not isinstance(c, click.Group)])
def test_each_example_is_one_that_the_command_takes(name):
    for example in COMMANDS[name].epilog.splitlines():
        words = shlex.split(re.split(" [<>] ", example)[0].partition(f" {name}")[2])
        COMMANDS[name].make_context(name, words, obj=Invocation())


def test_the_manual_has_every_command_and_option():
    manual = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    for name, command in COMMANDS.items():
        assert f"`{name}" in manual
        for param in command.params:
            if isinstance(param, click.Option) and not param.hidden:
                assert any(spelling in manual for spelling in param.opts), (name, param.opts)


def test_a_mistyped_command_gets_a_suggestion(capsys):
    assert run(["staus"]) == 2
    assert "Did you mean 'status'?" in capsys.readouterr().err


def test_no_control_or_bidi_character_survives_escaping():
    steering = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    for char in escape("".join(map(chr, range(0x10000)))):
        assert unicodedata.category(char) not in ("Cc", "Cs", "Zl", "Zp")
        assert unicodedata.bidirectional(char) not in steering


def test_ordinary_text_in_any_script_is_left_alone():
    text = "naïve שלום 你好 👩\u200d💻 a\\b"
    assert escape(text) == text


def test_a_body_keeps_its_lines_and_tabs_but_cannot_return_the_carriage():
    assert escape_lines("a\tb\r\nc\rd\n") == ["a\tb", "c\\rd"]


def test_the_help_needs_no_compiled_library():
    """`image build` runs it, on a base whose Python may not be the one that they were built for."""
    code = """if True:
        import sys
        from node.cli.root import run
        run(["--help"])
        files = {name: getattr(each, "__file__", "") or "" for name, each in sys.modules.items()}
        print([n for n, f in files.items() if "site-packages" in f and f.endswith(".so")])"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.splitlines()[-1] in ("[]", "['msgpack._cmsgpack']")  # That has a fallback.
