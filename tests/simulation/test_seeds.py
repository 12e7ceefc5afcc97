"""The quick set of seeds. `make soak` runs many more."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation.coverage import missing
from tests.simulation.scenario import simulate

pytestmark = pytest.mark.slow

FEWEST, MOST = 12, 60  # Between them it goes on until all has come up, since any change moves that.


def test_the_guarantees_hold_through_every_kind_of_fault():
    seen = Counter()
    for seed in range(MOST):
        result = simulate(seed)
        assert not result.breaches, result.report()
        seen += result.seen
        if seed + 1 >= FEWEST and not missing(seen):
            break
    assert missing(seen) == []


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
