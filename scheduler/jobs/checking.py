"""What can be known to be wrong with a job while its caller is still there to be told."""

import os
import re
import shutil
import warnings
from codecs import BOM_UTF8
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from meshpost.errors import BadInput
from meshpost.text import quoted, quoted_path
from meshpost.units import KIB, MIB, show_size
from scheduler.jobs.jobs import JobSpec

MAX_COMMAND, MAX_ENVIRONMENT = 64 * KIB, MIB  # Characters.
MAX_NAME, MAX_PATTERN, MAX_GLOBS = 200, 2_000, 100


def check(spec: JobSpec, environment: Mapping[str, str]) -> None:
    words = [*spec.command, *spec.collect, spec.cwd]
    variables = [f"{name}={value}" for name, value in environment.items()]
    if sum(map(len, words)) > MAX_COMMAND or sum(map(len, variables)) > MAX_ENVIRONMENT:
        raise BadInput(
            f"A job has at most {show_size(MAX_COMMAND)} of arguments and "
            f"{show_size(MAX_ENVIRONMENT)} of environment. Put more in a script or a file."
        )
    if any("\0" in each for each in (*words, *variables)):
        raise BadInput("A job's arguments and environment cannot have a NUL character. Remove it.")
    if bad := [name for name in environment if not name or "=" in name]:
        raise BadInput(f"{quoted(bad[0])} cannot be the name of a variable. Remove it from `env`.")
    if not 0 < len(spec.name) <= MAX_NAME:
        raise BadInput(f"A job's name has 1 to {MAX_NAME} characters.")
    if not all(spec.collect):
        raise BadInput("--collect is empty. Give a path or a pattern, such as 'out/*.pt'.")
    if spec.fail_on is not None:
        _check_pattern(spec.fail_on)
    if not Path(spec.cwd).is_dir():
        raise BadInput(f"There is no folder {quoted_path(spec.cwd)} to run it in. Check --cwd.")
    _check_program(spec.command[0], spec.cwd, environment["PATH"])


def _check_program(program: str, cwd: str, path: str) -> None:
    if "/" in program and (file := Path(cwd, program)).exists():
        if not file.is_file() or not os.access(file, os.X_OK):
            raise BadInput(
                f"{quoted_path(program)} cannot be run. Use `chmod +x`, or put its interpreter "
                "before it."
            )
        return _check_first_line(program, file)
    folders = os.pathsep.join(str(Path(cwd, each)) for each in path.split(os.pathsep))
    if "/" in program or not (found := shutil.which(program, path=folders)):
        where = f"in {quoted_path(cwd)}" if "/" in program else "on PATH"
        advice = "Check its name."
        if re.search(r"[\s=]", program):
            advice = "No shell reads the command. For one, write: -- sh -c 'COMMAND'"
        elif program and Path(cwd, program).is_file():
            advice = f"For the file in this folder, write {quoted_path('./' + program)}."
        raise BadInput(f"There is no program {quoted_path(program)} {where}. {advice}")
    return _check_first_line(program, Path(found))


def _check_first_line(program: str, file: Path) -> None:
    """The system would only say that the script itself is missing, or is no program."""
    line = b""
    with suppress(OSError), file.open("rb") as script:
        line = script.readline(MAX_NAME)
    if line.startswith(BOM_UTF8 + b"#!") or (line.startswith(b"#!") and line.endswith(b"\r\n")):
        raise BadInput(
            f"{quoted_path(program)} has Windows line ends or a byte-order mark, so its #! line "
            "cannot work. Run dos2unix on it."
        )
    if (named := re.match(rb"#!\s*(/\S+)\s", line)) and not Path(os.fsdecode(named[1])).exists():
        raise BadInput(
            f"There is no program {quoted_path(os.fsdecode(named[1]))}, which the #! line of "
            f"{quoted_path(program)} names. Install it, or change that line."
        )


def _check_pattern(typed: str) -> None:
    """A shim has only Python's own `re`."""
    if not 0 < len(typed) <= MAX_PATTERN:
        raise BadInput(f"The pattern of --fail-on has 1 to {MAX_PATTERN:,} characters.")
    try:
        with warnings.catch_warnings(action="error"):  # `[[:digit:]]` would mean something else.
            re.purge()
            pattern = re.compile(typed)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise BadInput(
            f"{quoted(typed)} is not one of Python's regular expressions: {error}. "
            "Put a backslash before a character that is meant as itself."
        ) from None
    if typed.startswith("|") or (typed.endswith("|") and pattern.fullmatch("")):
        raise BadInput(f"{quoted(typed)} matches every line. Remove the | at its edge.")
