"""The files that a job's `--collect` names."""

from types import SimpleNamespace

import pytest

from scheduler.jobs import collecting


@pytest.mark.parametrize(
    ("most", "names", "warnings"),
    [(4, ["a/x.pt", "b/x.pt", "c/x.pt"], 0), (3, ["a/x.pt", "b/x.pt"], 1)],
)
def test_a_search_past_the_limit_keeps_its_finds_and_says_so(
    tmp_path, monkeypatch, most, names, warnings
):
    for name in "abc":
        (tmp_path / name).mkdir()
        (tmp_path / name / "x.pt").touch()
    monkeypatch.setattr(collecting, "MAX_FOLDERS", most)
    found = collecting.matches(SimpleNamespace(collect=["**/*.pt"], cwd=str(tmp_path)), 10)
    assert [name for name, _ in found.named] == names
    assert ["given up after 3 folders" in each for each in found.warnings] == [True] * warnings
