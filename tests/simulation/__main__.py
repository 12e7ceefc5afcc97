"""Runs many seeds on all cores, or replays one and prints its trace."""

import argparse
import os
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.coverage import missing
from tests.simulation.scenario import simulate


def replay(seed):
    result = simulate(seed)
    print(*result.trace, sep="\n")
    if result.breaches:
        print(result.report(), file=sys.stderr)
    return not result.breaches


def soak(seeds, jobs):
    seen, failed, began = Counter(), 0, time.monotonic()
    with ProcessPoolExecutor(jobs) as pool:
        for result in pool.map(simulate, seeds):
            seen += result.seen
            if result.breaches:
                failed += 1
                print(result.report(), flush=True)
    for what, count in sorted(seen.items()):
        print(f"{count:>9,}  {what}")
    if never := missing(seen):
        print(f"These never happened, so run more seeds: {', '.join(never)}.")
    print(f"{len(seeds):,} seeds in {time.monotonic() - began:.0f} s, and {failed} failed.")
    return not (failed or never)


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--replay", type=int, metavar="SEED")
    parser.add_argument("--seeds", type=int, default=2_000, help="how many")
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.seeds)
    sys.exit(not (soak(seeds, args.jobs) if args.replay is None else replay(args.replay)))
