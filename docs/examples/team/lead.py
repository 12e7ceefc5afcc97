"""Woken first by the task, and then by the workers' answers.

A turn may be repeated after a crash, so each step is safe to do twice: a `--key` sends nothing
new, and the answers are read back from the node instead of being added up in a file.
"""

import itertools
import json
import os
import subprocess


def meshpost(*args):
    done = subprocess.run(["meshpost", "--json", *args], check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout)


mail = [each["payload"] for each in meshpost("signals") if each.get("targetAgent")]
task = next(each for each in mail if each.get("from", "").startswith("user@"))
lines = task["body"].splitlines()[1:]

workers = itertools.cycle(os.environ["WORKERS"].split())
asked = [
    meshpost("send", "--key", f"{task['id']}/{number}", "--", next(workers), line)["id"]
    for number, line in enumerate(lines)
]
answers = {each["replyTo"]: each["body"] for each in mail if each.get("kind") == "message"}

if all(question in answers for question in asked):
    total = sum(int(answers[question]) for question in asked)
    meshpost("submit", f"{total} words in {len(lines)} lines.")
else:
    meshpost("wait")
