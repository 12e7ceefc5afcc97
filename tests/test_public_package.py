"""`meshpost` is the package that users import, and it stands alone."""

import json
import subprocess
import sys

import meshpost
import node

OTHERS = ("envelope", "mesh", "scheduler", "node")
SCRIPT = """
import importlib, json, pkgutil, sys
import meshpost

names = [getattr(meshpost, name) for name in meshpost.__all__]
print(meshpost.Client().done(sys.argv[1], notes="All done.")["status"])
for module in pkgutil.walk_packages(meshpost.__path__, "meshpost."):
    importlib.import_module(module.name)
print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""


def run_script(folder):
    (folder / "script.py").write_text(SCRIPT)
    printed = subprocess.check_output([sys.executable, folder / "script.py", folder], text=True)
    status, loaded = printed.splitlines()
    assert (status, json.loads((folder / "DONE").read_text())["notes"]) == ("done", "All done.")
    return set(json.loads(loaded))


def test_it_imports_none_of_the_other_packages(tmp_path):
    assert run_script(tmp_path) & {"meshpost", *OTHERS} == {"meshpost"}


def test_it_works_beside_a_users_own_modules_of_those_names(tmp_path):
    for name in OTHERS:
        (tmp_path / f"{name}.py").write_text("raise SystemExit('The user\\'s own module ran.')")
    assert "meshpost" in run_script(tmp_path)


def test_node_offers_the_same_objects():
    assert "Client" in node.__all__
    assert [n for n in node.__all__ if getattr(node, n) is not getattr(meshpost, n)] == []
