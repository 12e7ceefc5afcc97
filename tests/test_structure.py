"""What import-linter cannot see: who reads which table, and what the mail core knows."""

import ast
import hashlib
import re
from pathlib import Path

import pytest

from node.mail.kinds import HANDLERS
from node.schema import MIGRATIONS

ROOT = Path(__file__).parent.parent
PACKAGES = ("meshpost", "envelope", "mesh", "scheduler", "node")
SOURCES = {
    path.relative_to(ROOT): path.read_text(encoding="utf-8")
    for package in PACKAGES
    for path in sorted((ROOT / package).rglob("*.py"))
}
KIND_FOLDERS = {Path(*handler.__module__.split(".")[:-1]) for handler in HANDLERS}
RELEASED = ["02d127aac3329b56371d1f0f60a09cc01321679c5a751bfa877a406955a5a5dd"]


def owner(path):
    """`mesh`, `scheduler`, a kind of message, or else a folder of `node`."""
    if path.parent in KIND_FOLDERS:
        return path.parent
    return Path(*path.parts[: 2 if path.parts[0] == "node" else 1])


def foreign_tables(sources):
    owners = {
        table: owner(path)
        for path, text in sources.items()
        for table in re.findall(r"CREATE (?:VIRTUAL )?TABLE (\w+)", text)
    }
    use = r'(?:\b(?:FROM|JOIN|INTO|UPDATE)\s+|(?:insert_rows|blobopen)\(\s*")(\w+)'
    return {
        (str(path), table)
        for path, text in sources.items()
        for table in re.findall(use, text)
        if owners.get(table, owner(path)) != owner(path)
    }


def test_no_package_reads_the_tables_of_another():
    assert foreign_tables(SOURCES) == set()


@pytest.mark.parametrize(
    ("path", "table"),
    [("node/api/x.py", "mailbox"), ("node/mail/x.py", "tasks"), ("mesh/x.py", "agents")],
)
def test_reading_the_table_of_another_is_noticed(path, table):
    assert (path, table) in foreign_tables(SOURCES | {Path(path): f"SELECT 1 FROM {table}"})


def test_the_mail_core_names_no_kind_but_plain_mail_and_bounces():
    kinds = {kind for handler in HANDLERS for kind in handler.kinds}
    folders = {".".join(folder.parts) for folder in KIND_FOLDERS}
    names = {"TASK", "TIMER", "JOIN", "LEAVE", "DROPPED", "is_channel"}

    def known(text):
        nodes = list(ast.walk(ast.parse(text)))
        imported = {each.name for each in nodes if isinstance(each, ast.alias)}
        spelt = {each.value for each in nodes if isinstance(each, ast.Constant)}
        sources = {each.module for each in nodes if isinstance(each, ast.ImportFrom)}
        return (imported & names) | (spelt & kinds) | (sources & folders)

    core = {path: text for path, text in SOURCES.items() if path.parent == Path("node/mail")}
    del core[Path("node/mail/service.py")]  # It answers the scheduler's question about tasks.
    assert {path: known(text) for path, text in core.items() if known(text)} == {}
    assert core and known(SOURCES[Path("node/mail/tasks/handler.py")])


def test_the_released_migrations_are_as_they_were():
    digests = [hashlib.sha256(each.encode()).hexdigest() for each in MIGRATIONS]
    assert digests[: len(RELEASED)] == RELEASED
