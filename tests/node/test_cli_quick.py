"""Each shortcut by which a command starts sooner gives what the long way gives."""

import json
import re
import sys
from pathlib import Path

import click
import platformdirs
import pytest

from envelope.address import Address
from envelope.limits import BODY_CEILING
from envelope.priority import Priority
from meshpost import places, unseen
from meshpost.errors import BadInput
from meshpost.units import parse_duration
from node.cli import everyday, quick, root, values
from node.cli.terminal import output

USUAL = [
    ["send", "w@beta", "hello"],
    ["--json", "--as", "pm", "--home=/a b", "send", "Shop/W@beta", "-", "-p", "P1"],
    ["send", "#all", "- an item", "--priority=0", "--ttl", "1h30m", "--key", "k", "--wait", "0"],
    ["send", "--reply-to", "7Q3", "any:qa", "--", "--json"],
    ["reply", "7Q3", "", "--wait", "30s", "--as=w", "--json"],
    ["ask", "w", "why?"],
    ["ask", "w", "-", "--wait", "0"],
    ["recv"],
    ["recv", "--as", "w", "--wait", "10m", "--max", "1000", "--json"],
    ["recv", "--raw"],
    ["done", "7Q3"],
    ["done", "./run", "--blocked", "--commit", "4f2", "--notes", "Stuck.", "--report", "-"],
]
UNUSUAL = [
    *("", "status", "--help", "--json", "SEND w x", "send w", "send w x y", "send a@@b x"),
    *("send w x -h", "send w x -p P9", "send w x -pP1", "send w x --wait", "send w x --wait 6M"),
    *("send w x --ttl 0900", "send w x --on beta", "send w x --attach f", "send w - --lines"),
    *("send w x --as=", "--as a send w x --as b", "recv --json=1", "recv --max 0", "recv x"),
    *("recv --max many", "recv --raw --json", "recv --raw --max 2", "--wait 1 recv", "done"),
]
WORDS = sorted({word for line in USUAL + [each.split() for each in UNUSUAL] for word in line})


@pytest.fixture
def calls(monkeypatch):
    """What the parsers ask of `everyday`, which does nothing."""
    made = []
    for name in quick.COMMANDS:
        places = ("wait", "limit", "raw") if name == "recv" else quick.COMMANDS[name][0]

        def record(cli, *args, name=name, places=places, **named):
            made.append((name, vars(cli), dict(zip(places, args, strict=False)) | named))

        monkeypatch.setattr(everyday, name, record)
    monkeypatch.setattr(output, "_home", None)
    return made


def assert_click_agrees(args, calls, capsys):
    calls.clear()
    quick.command_in(args)()
    assert root.run(args) == 0
    by_quick, by_click = calls
    assert by_quick == by_click and capsys.readouterr() == ("", "")


@pytest.mark.parametrize("args", USUAL, ids=" ".join)
def test_the_usual_forms_are_read_as_click_reads_them(args, calls, capsys):
    assert_click_agrees(args, calls, capsys)


def test_the_rest_is_left_to_click_with_nothing_done(calls, capsys):
    assert [line for line in UNUSUAL if quick.command_in(line.split())] == []
    assert (calls, output._home, capsys.readouterr()) == ([], None, ("", ""))


@pytest.mark.slow
def test_the_parsers_agree_on_any_word_put_anywhere(calls, capsys):
    tried = [
        [*args[:at], word, *args[at + replaced :]]
        for args in USUAL
        for at in range(len(args) + 1)
        for word in WORDS
        for replaced in (0, 1)
    ]
    taken = [args for args in tried if quick.command_in(args)]
    assert 0 < len(taken) < len(tried)
    for args in taken:
        assert_click_agrees(args, calls, capsys)


def test_a_request_for_completion_is_left_to_click(monkeypatch):
    monkeypatch.setenv("_MESHPOST_COMPLETE", "bash_complete")
    assert quick.command_in(["recv"]) is None


def is_taken(parse, typed):
    try:
        parse(typed)
    except BadInput:
        return False
    return True


def test_values_are_judged_by_the_rules_of_the_node():
    names = ["a", "A-1_", "-", "", "#a", "##a", "a.b", ".", "é", "any:a", "a" * 64, "a" * 65, "a "]
    forms = ["{0}", "{0}@{1}", "{0}/{1}", "{0}/a@{1}", "a@{0}@{1}", "a/{0}/{1}", "a@{0}/{1}"]
    for typed in {form.format(a, b) for form in forms for a in names for b in names}:
        assert is_taken(values.address, typed) == is_taken(Address.parse, typed), typed
    assert [values.priority(each.name) for each in Priority] == [each.name for each in Priority]
    assert values._SMALL_BODY <= BODY_CEILING


def test_a_whole_number_is_the_same_duration_with_a_decimal_point():
    for number in ("0", "007", "90", "9" * 12, "0" * 13, "²", ""):
        for unit in ("", "ms", "s", "M", "h", "d", "ss", "dm"):
            whole, pointed = number + unit, f"{number}.{unit}"
            assert is_taken(parse_duration, whole) == is_taken(parse_duration, pointed), whole
            if is_taken(parse_duration, whole):
                assert parse_duration(whole) == parse_duration(pointed)


def test_json_is_written_as_the_library_writes_it():
    plain = [
        None,
        True,
        -(2**70),
        0.1,
        1e300,
        float("nan"),
        "",
        'é"\\\n\x7f\U0001f600\ud800',
        (),
        {},
    ]
    for document in [*plain, plain, {"z": plain, "é": {1: plain}}]:
        assert output.json_line(document) == json.dumps(document)
    with pytest.raises(TypeError, match="bytes"):
        output.json_line([b""])


def test_styles_are_those_of_click(monkeypatch):
    monkeypatch.setattr(output, "is_terminal", lambda stream: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    for fg in (None, *output._FOREGROUNDS, *output._COLOURS):
        for marks in ({}, {"dim": False}, {"reverse": True, "dim": True, "bold": True}):
            assert output.paint("x", fg=fg, **marks) == click.style("x", fg=fg, **marks)


@pytest.mark.slow
def test_no_unseen_character_takes_the_shortcut_for_printable_text():
    hidden = re.findall(f"[{unseen._UNSEEN}]", "".join(map(chr, range(sys.maxunicode + 1))))
    assert hidden and [char for char in hidden if unseen.escaped(char) == char] == []


@pytest.mark.parametrize("data", [None, "", "/data", "/data/", "relative"])
@pytest.mark.parametrize("user", ["/home/u", "/home/u/", "/"])
def test_the_default_home_is_where_platformdirs_puts_it(user, data, monkeypatch):
    monkeypatch.setenv("HOME", user)
    for name in ("MESHPOST_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    if data is not None:
        monkeypatch.setenv("XDG_DATA_HOME", data)
    assert Path(places.named_or_default_home(None)) == platformdirs.user_data_path("meshpost")


def test_a_path_is_spelt_as_pathlib_spells_it():
    paths = [".", "a", "./a//b/", "/a/./b", "//a", "///a", "a/../b", "/..", "a..b"]
    assert list(map(places.absolute, paths)) == [str(Path(each).absolute()) for each in paths]
