"""The ordeal at a small size, and that its verdict can be a bad one."""

import pytest

from tests import ordeal
from tests.ordeal_ledger import Ledger, Letter, WorkLedger

A, B, C = ((name, Letter("ann@x", "reader@y", "P3", f"{n} text")) for n, name in enumerate("ABC"))
READ = [(*A, False, False), (*B, False, False)]


def test_mail_and_work_among_three_nodes_outlast_kills_and_partitions(tmp_path):
    seen, breaches = ordeal.run(tmp_path, messages=3_000, kills=6, seed=1)
    assert {name: cases[:3] for name, cases in breaches.items()} == {}
    assert seen["messages read"] >= seen["ids returned"] >= 3_000
    assert seen["SIGKILLs"] == 6
    assert seen["partitions"] and seen["restarts by command"]
    assert seen["messages with files"] == seen["tasks"] == seen["jobs"] == 6


@pytest.mark.parametrize(
    ("change", "breaches"),
    [
        ({"handed": [*READ, (*A, True, False)], "doubtful": [[C[1]]]}, []),
        ({"promised": [A, B, C]}, ["never stored"]),
        ({"handed": READ[:1]}, ["never read"]),
        ({"stored": [A, B, B]}, ["stored twice"]),
        ({"promised": [A]}, ["never sent"]),
        ({"promised": [A], "doubtful": [[B[1], C[1]]]}, ["part of a batch"]),
        ({"stored": [B, A]}, ["stored out of order"]),
        ({"handed": READ[::-1]}, ["read out of order"]),
        ({"handed": [*READ, (*A, False, False)]}, ["a repeat not marked"]),
        ({"handed": [*READ, (*A, True, True)]}, ["handed over after its ack"]),
    ],
)
def test_the_ledger_names_each_broken_promise(change, breaches):
    sound = {"promised": [A, B], "stored": [A, B], "handed": READ}
    assert list(Ledger(**sound | change).breaches()) == breaches


JOB, FILES = ("job", "J"), {"made": "hash"}
ENDED = (JOB, True, FILES)


@pytest.mark.parametrize(
    ("change", "breaches"),
    [
        ({}, []),
        ({"came": {}}, ["never came"]),
        ({"due": {}}, ["never asked for"]),
        ({"came": {"A": ENDED, "B": ENDED}}, ["told twice"]),
        ({"came": {"A": (JOB, False, FILES)}}, ["failed"]),
        ({"came": {"A": (JOB, True, {"made": "other"})}}, ["wrong files"]),
        ({"starts": ["job-1", "job-1"]}, ["started twice"]),
    ],
)
def test_the_ledger_names_each_broken_promise_about_work(change, breaches):
    sound = {"due": {JOB: FILES}, "came": {"A": ENDED}, "starts": ["job-1"]}
    assert list(WorkLedger(**sound | change).breaches()) == breaches
