"""Long stretches of a log are ruled out at once, and never one that has a match."""

import random

import pytest

from meshpost.errors import BadInput
from scheduler.plain_text import split
from scheduler.sentinels import lines, log_tail, pattern, prefilter
from scheduler.sentinels.pattern import Pattern
from scheduler.sentinels.prefilter import Prefilter
from scheduler.sentinels.probe import MISSED, ProbeFailed
from tests.scheduler.probing import append, armed, restarted

FILLER = "12:00 INFO step 1 of many, and nothing of note in it\n"
MANY = 3 * lines.CHUNK // len(FILLER)

SYNTAX = r"""
    a a b A i k s 1 é . ^ $ | * + ? - ] } ( ) \x20 \x41 \. \- \t \n \1 \A \Z \b \B \d \D \w \W \s \S
    {2} {1,} {,2} {01} {e<=1} *? ++ [ab] [^a] [aA] [^\W] [^\d\s] [\w-a] [\d-a-z] [a-] [^é] [!-~]
    []a] [[:alpha:]] (a|b) (a$) (?:^|b) (?i) (?i:a) (?i:[^k]) (?!a) (?<=b) (?=(a)) (?P<n>a) (?x)
""".split()  # noqa: SIM905
TEXT = [
    *"aaabbABiIks1 \t.-_]é\xc9\u0663\xa0\u2028\x85\u0130\u0131\u017f\u212a\n\r\0\x0b\x1c\ufeff",
    *("\x1b[1m", "\x1b[2J", "\x1b]0;a\x07", "\x1b"),
]


def compare(seed, patterns):
    """How many texts were ruled out, each of them rightly."""
    chance, ruled_out = random.Random(seed), 0
    for _ in range(patterns):
        typed = chance.choice(["", "", "(?i)"])
        typed += "".join(chance.choices(SYNTAX, k=chance.randint(1, 4)))
        try:
            exact, quick = Pattern(typed), Prefilter(typed)
        except BadInput:
            continue
        for _ in range(30):
            text = "".join(chance.choices(TEXT, k=chance.randint(1, 5))) + "\n"
            if quick.rules_out(text.encode()):
                ruled_out += 1
                assert not any(exact.search_here([line]) for line in split(text)), (typed, text)
    return ruled_out


def test_what_is_ruled_out_has_no_match():
    assert compare(seed=0, patterns=150) > 500


@pytest.mark.parametrize("text", [FILLER, "✓ réussi\r\n", "\x1b[32mINFO\x1b[0m ERR\x1b[2J\n"])
@pytest.mark.parametrize("typed", [
    "Traceback", "ERROR|FATAL", r"^DONE (?P<commit>[0-9a-f]{7,40})$", r"(?i)\berror\b",
    r"took \d+\.\d+ s", r"FAILED(?!.*retry)", "失败", r"\x00",
])  # fmt: skip
def test_the_usual_patterns_rule_out_the_usual_text(typed, text):
    assert Prefilter(typed).rules_out(text.encode())


def test_a_pattern_that_is_big_or_slow_for_it_is_left_to_the_exact_search(monkeypatch):
    assert not Prefilter("a.{900}b.{900}c").rules_out(b"x\n")
    monkeypatch.setattr(prefilter, "SLOW", -1)
    quick = Prefilter("a")
    assert [quick.rules_out(b"x\n") for _ in range(2)] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
async def test_a_long_log_is_read_to_its_end_and_few_lines_are_searched(
    tmp_path, monkeypatch, encoding
):
    monkeypatch.setattr(log_tail, "MAX_SKIPPED", 2)
    probe = await armed("log", tmp_path, path="log", pattern=r"^FAILED \d$", encoding=encoding)
    searched, search = [], probe.pattern.search
    probe.pattern.search = lambda texts: searched.extend(texts) or search(texts)
    append(tmp_path / "log", (FILLER * MANY + "last\n" + "\0" * 2 * lines.CHUNK).encode(encoding))
    assert await probe.look() is None
    assert probe.seen == "last" and 0 < len(searched) < MANY / 2
    more = f"{FILLER * MANY}\x1b[31mFAILED\x1b[0m 2 \r\n{FILLER * MANY}"
    append(tmp_path / "log", more.encode(encoding))
    assert (await restarted(probe).look()).facts["line"] == "FAILED 2"
    assert MISSED not in probe.memory


async def test_an_echo_that_starts_in_a_skipped_stretch_is_still_an_echo(tmp_path):
    task, first = "When it is built, print\nBUILD OK", "> When it is built, print\n"
    probe = await armed("log", tmp_path, path="log", pattern="BUILD OK", tasks=[task])
    append(tmp_path / "log", f"\n{first}".rjust(lines.CHUNK, "x") + "> BUILD OK\n")
    assert await probe.look() is None
    assert "echo" in probe.seen


async def test_another_encoding_in_a_skipped_stretch_is_still_reported(tmp_path):
    probe = await armed("log", tmp_path, path="log", pattern="échoué")
    append(tmp_path / "log", f"a échoué\n{FILLER * MANY}".encode("cp1252"))
    assert await probe.look() is None
    assert "not UTF-8" in probe.memory[MISSED]["encoding"]


async def test_a_costly_pattern_that_is_not_ruled_out_is_still_given_up(tmp_path, monkeypatch):
    probe = await armed("log", tmp_path, path="log", pattern="(a|aa)+$")
    monkeypatch.setattr(pattern, "BUDGET", 0.02)
    append(tmp_path / "log", f"{'a' * 80}!a\n{FILLER * MANY}")
    with pytest.raises(ProbeFailed, match="too costly"):
        await probe.look()
