"""The quick set of seeds. `make soak` runs many more."""

import os
import subprocess
import sys
from collections import Counter
from itertools import chain, count, cycle, islice
from pathlib import Path

import pytest

from tests.simulation.coverage import missing
from tests.simulation.layout import Shape
from tests.simulation.scenario import simulate

pytestmark = pytest.mark.slow

LIKELY = [2, 31, 72, 92, 69, 60, 71, 45]  # Together they have it all, until a change moves it.
FEWEST, MOST = 12, 120  # Between them it goes on until all has come up. Any change moves that.
# Every size, and both kinds of longer run, within five seeds.
SHAPES = [Shape(3, True), Shape(4, False, True), Shape(5, False), Shape(6, False), Shape(7, False)]
SHAPES += [Shape(3, False, True)]
# Each comes up in about one seed of 20 to 50, whatever its shape. `make soak` demands these too.
RARE = {"unsynced bytes lost", "full disk under a chunk", "join: refused"}
RARE |= {"task left waiting", "task left open"}


def seeds_of(shape):
    return (seed for seed in count() if Shape.of(seed) == shape)


@pytest.mark.timeout(1_200)  # A seed takes 2 s on a quiet core.
def test_the_guarantees_hold_through_every_kind_of_fault():
    seen, seeds = Counter(), chain(LIKELY, map(next, cycle(map(seeds_of, SHAPES))))
    for number, seed in enumerate(islice(seeds, MOST), 1):
        result = simulate(seed)
        assert not result.breaches, result.report()
        seen += result.seen
        if number >= FEWEST and set(missing(seen)) <= RARE:
            break
    assert set(missing(seen)) - RARE == set()


def test_a_seed_replays_exactly_here_and_in_another_process():
    first, other, again = (simulate(seed).trace for seed in (6, 2, 6))
    assert first == again != other
    hash_seed = "2" if os.environ.get("PYTHONHASHSEED") == "1" else "1"
    replayed = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--replay", "6"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": hash_seed},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replayed.stdout.splitlines() == first
