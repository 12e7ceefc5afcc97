"""Each check fails when the product breaks its guarantee."""

import pytest

from tests.simulation import sabotage
from tests.simulation.scenario import simulate

pytestmark = pytest.mark.slow

# A search, so that it outlives changes to what each seed does. It mostly ends at the first few.
SEEDS = range(60)


@pytest.mark.parametrize(
    ("fault", "guarantee"),
    [
        (sabotage.no_bounces, "G1"),
        (sabotage.ack_before_commit, "G2"),
        (sabotage.no_check_for_repeats, "G3"),
        (sabotage.unmarked_repeats, "G3"),
        (sabotage.newest_first, "G4"),
        (sabotage.nothing_held, "G5"),
        (sabotage.no_sealing, "G6"),
        (sabotage.second_activation, "G7"),
        (sabotage.second_notice, "G8"),
    ],
)
def test_a_fault_is_caught_by_the_check_for_its_guarantee(fault, guarantee):
    with fault():
        results = (simulate(seed, seconds=20) for seed in SEEDS)
        caught = next((result for result in results if guarantee in result.broken), None)
    assert caught, f"no seed shows {fault.__name__}"
    assert f"-m tests.simulation --replay {caught.seed}" in caught.report()
