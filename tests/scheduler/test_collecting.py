"""What the patterns of `--collect` match."""

import pytest

from scheduler.jobs import collecting
from scheduler.jobs.collecting import matches
from scheduler.jobs.jobs import JobSpec


def test_links_in_a_circle_end_the_search_and_give_each_file_once(tmp_path):
    work, scratch = tmp_path / "work", tmp_path / "scratch"
    for folder in (work / "run[1]", work / ".cache", scratch):
        folder.mkdir(parents=True)
        (folder / "x.pt").touch()
    links = {"a": ".", "b": ".", "latest": "run[1]", "out": scratch, "out/back": work}
    for name, target in links.items():
        (work / name).symlink_to(target)

    def names(pattern):
        spec = JobSpec("job", ["true"], str(work), "user", 2, 1024, [pattern])
        return [name for name, _ in matches(spec, 20).named]

    assert names("**/*.pt") == names(f"{work}/**/*.pt") == ["out/x.pt", "run[1]/x.pt"]
    assert names("latest/**/*.pt") == ["latest/x.pt"]
    assert names("**/*.png") == []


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
    found = matches(JobSpec("job", ["true"], str(tmp_path), "user", 2, 1024, ["**/*.pt"]), 10)
    assert [name for name, _ in found.named] == names
    assert ["given up after 3 folders" in each for each in found.warnings] == [True] * warnings
