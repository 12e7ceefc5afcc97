"""What the patterns of `--collect` match."""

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
