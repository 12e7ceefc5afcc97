"""`python -m tests.benchmarks [NAME...]` runs the benchmarks, and exits 1 if one misses."""

import importlib
import os
import platform
import sqlite3
import sys
from pathlib import Path

NAMES = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)


def main(names):
    if unknown := set(names) - set(NAMES):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {' '.join(NAMES)}")
    print(
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, {platform.system()}, "
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )
    missed = 0
    for name in names or NAMES:
        module = importlib.import_module(f"tests.benchmarks.bench_{name}")
        print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
        for figure in module.measure():
            print(f"  {figure}", flush=True)
            missed += figure.missed
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
