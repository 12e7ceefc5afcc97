"""`python -m tests.fuzz [TARGET] [SECONDS]` fuzzes with atheris. `TARGET FILE` replays a find."""

import subprocess
import sys
import tempfile
from pathlib import Path

SECONDS = 45
CAPS = ["-timeout=20", "-rss_limit_mb=1024"]  # Seconds for one input; the process's memory.
FINDINGS = Path("dist/fuzz")


def fuzz(name, seconds, corpus):
    """libFuzzer ends the process itself, so each target gets its own."""
    import atheris

    with atheris.instrument_imports(include=["meshpost", "envelope", "mesh", "scheduler", "node"]):
        from tests.fuzz.targets import TARGETS
    target = TARGETS[name]
    for number, seed in enumerate(target.inputs(10)):
        Path(corpus, str(number)).write_bytes(seed)
    FINDINGS.mkdir(parents=True, exist_ok=True)
    flags = [f"-max_total_time={seconds}", f"-max_len={target.size}", "-print_final_stats=1"]
    flags += [f"-artifact_prefix={FINDINGS}/{name}-", *CAPS]
    atheris.Setup([sys.argv[0], *flags, corpus], target.run)
    atheris.Fuzz()


def main(words):
    from importlib.util import find_spec

    from tests.fuzz.targets import TARGETS

    if len(words) == 2 and words[0] in TARGETS and Path(words[1]).is_file():
        return TARGETS[words[0]].run(Path(words[1]).read_bytes())
    seconds = int(words.pop()) if words and words[-1].isdecimal() else SECONDS
    if not seconds or not set(words) <= TARGETS.keys():
        return f"{__doc__}\nThe targets are {', '.join(TARGETS)}."
    if find_spec("atheris") is None:
        return "atheris is not installed. Run `pip install '.[fuzz]'`."
    failed = []
    for name in words or TARGETS:
        print(f"Fuzzing {name} for {seconds} s", flush=True)
        with tempfile.TemporaryDirectory() as corpus:
            code = f"from tests.fuzz.__main__ import fuzz; fuzz({name!r}, {seconds}, {corpus!r})"
            if subprocess.run([sys.executable, "-c", code]).returncode:
                failed.append(name)
    return f"Faults in {', '.join(failed)}. The inputs are in {FINDINGS}." if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
