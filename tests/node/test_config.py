"""node.yaml, as people write it, save it and get it wrong."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic.alias_generators import to_camel

from envelope.limits import Limits
from meshpost.errors import BadInput
from node.config.load import MAX_FILE, check, load_node

MANUAL = Path(__file__).parents[2] / "docs/reference/configuration.md"
CLEAN = """\
node:
  name: studio
  listen: 127.0.0.1:7500
policy:
  - from: "*@laptop"
    action: hold
    maxPriority: P1
agents:
  editor:
    prompt: |
      Tidy the café's menu.
      Keep it short.
    command: [cat]
    reply: stdout
limits:
  body: 2m
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("home") / "node.yaml"


@pytest.fixture(scope="module")
def load(path):
    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_node(path)

    return load


def test_a_file_reads_as_written(load):
    config = load(CLEAN)
    assert (config.node.name, config.node.listen) == ("studio", ("127.0.0.1", 7500))
    assert [(r.from_, r.action, r.max_priority) for r in config.policy] == [("*@laptop", "hold", 1)]
    assert config.limits == Limits(body=2 * 2**20)
    assert config.project.name == "default"
    assert config.project.roster()["editor"].prompt == "Tidy the café's menu.\nKeep it short.\n"


SAVED = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "document marks": f"---\n{CLEAN}...\n",
    "no last newline": CLEAN.rstrip(),
    "blank lines and comments": CLEAN.replace("policy:\n", "\n\npolicy:  # Who gets in.\n\n"),
    "capitals": re.sub("hold|studio|laptop|editor|stdout|2m", lambda m: m[0].title(), CLEAN),
    "small p": CLEAN.replace("P1", "p1"),
    "empty sections": CLEAN + "scheduler:\nchannels:\n",
    "merged keys": CLEAN.replace("action: hold", "<<: {action: hold, maxPriority: P0}"),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, how):
    assert load(SAVED[how]) == load(CLEAN)


@pytest.mark.parametrize("content", ["", "# Nothing yet.\n", "---\n", "node:\npolicy:\nlimits:\n"])
def test_every_section_is_optional(load, tmp_path, content):
    assert load(content) == load_node(tmp_path / "absent.yaml")


def test_a_node_may_only_dial_out(load):
    assert load("node: {listen: None}").node.listen is None


RULE = "policy:\n  - action: hold\n    "
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MISTAKES = [
    ("policy: []\nnode:\npolicy: []", "line 3, policy: The key is repeated; it is also on line 1"),
    (RULE + "action: accept", "line 3, policy.action: The key is repeated"),
    ("agents:\n  pm:\n  'pm':", "line 3, agents.pm: The key is repeated"),
    (RULE + "from: *@alpha", 'line 3, from: .* in quotes: "\\*@alpha"'),
    (RULE + "from: *", 'line 3, from: .* in quotes: "\\*"'),
    (RULE + "to: #project", 'line 3, policy.to: .* in quotes: "#project"'),
    ("channels: [#project]\nnode:", 'line 1, channels: .* in quotes: "#project"'),
    ("channels: [#a, #b]\n\nagents:\n  pm:\n", 'line 1, channels: .* in quotes: "#a"'),
    ("channels: [news, #project\n]", 'line 1, channels: .* in quotes: "#project"'),
    ("channels:\n  - #project", 'line 2, channels: .* in quotes: "#project"'),
    ("agents:\n  a:\n    prompt: Fix #12", "line 3, agents.a.prompt: YAML drops the text"),
    ("polcy: []", "line 1, polcy: Unknown key. Did you mean 'policy'"),
    (RULE + "max_priority: P0", "line 3, policy.max_priority: .* 'maxPriority'"),
    ("limits:\n  heldperpeer:", "line 2, limits.heldperpeer: .* 'heldPerPeer'"),
    ("listen: none", "line 1, listen: .* under node"),
    (RULE + "from:", "line 3, policy.from: It has no value"),
    (RULE + "from: null", "line 3, policy.from: It has no value"),
    (RULE + "from: a@b, c@d", "line 3, policy.from: .* one pattern"),
    (RULE + "to: w@beta", "line 3, policy.to: .* Remove the @"),
    (RULE + "kind: bonce", "line 3, policy.kind: .* 'bounce'"),
    (RULE + "maxPriority: P4", "line 3, policy.maxPriority: 'P4' is not a priority"),
    ("policy:\n  - to: w", "line 2, policy.action: This key is missing"),
    ("policy:\n  - action: allow", "line 2, policy.action: .* 'accept', 'hold' or 'refuse'"),
    ("policy:\n  action: hold", "line 1, policy: .* a dash"),
    ("node:\n  name: My Mac", "line 2, node.name: .* a-z 0-9"),
    ("node:\n  listen: 7411", "line 2, node.listen: A port needs its host"),
    ("node:\n  listen:", "line 2, node.listen: It has no value"),
    ("node:\n  listen: [::1]:7411", "line 2, listen: .* in quotes"),
    ("node:\n  advertise: 0.0.0.0:7411", "line 2, node.advertise: No peer can dial"),
    ("node:\n  advertise: '[0::0]:7411'", "line 2, node.advertise: No peer can dial"),
    ("limits:\n  body: 9m", "line 2, limits.body: .* at most 8 MiB"),
    ("limits:\n  body: 0", "line 2, limits.body: 0 would allow nothing"),
    ("limits:\n  lifetime: a week", "line 2, limits.lifetime: .* not a duration"),
    ("limits:\n  chain: 1,000", "line 2, limits.chain: .* digits alone"),
    ("node:\n\tname: a", "line 2: .* Use spaces"),
    ("node:\n\xa0\xa0name: a", "line 2, .*no-break space"),
    ("node:\n  name:\xa0a\n  listen: none", "line 2: .*no-break or wide space"),
    ("```yaml\nnode:\n```", "line 1: .* Remove the ``` lines"),
    ("node:\n  name:a", "line 1, node: .* a space after each colon"),
    ("node:\n  name: 'a\npolicy:\n", "line 2: This is not valid YAML"),
    ("node:\n---\npolicy:", "line 2: .* Remove the ---"),
    ("node:\n# café".encode("latin-1"), "line 2: .* Save it as UTF-8"),
    ("# ééééééééé\n\nnode: \x1b", "line 3: .* control character U\\+001B"),
    ('"\\e[2J\\n": 1', "line 1, .x1b"),
    ("node: !!python/name:os.getpid", "line 1, node: .* a tag"),
    ("a: &a [*a]", "line 1, a: .* in a circle"),
    ("[" * 1000, "line 1: It nests over 32 deep"),
    (BOMB, "Use fewer aliases"),
    ("#" * (MAX_FILE + 1), "is over 1 MiB"),
]


@pytest.mark.parametrize(("content", "said"), MISTAKES, ids=[said for _, said in MISTAKES])
def test_a_mistake_gets_one_line_with_its_place_and_the_next_step(load, path, content, said):
    with pytest.raises(BadInput, match=said) as caught:
        load(content)
    assert str(caught.value).startswith(str(path))
    assert str(caught.value).isprintable()


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.text(" \n\t:-#*&![]{}'\"\\|>?%~0a"))
def test_any_slip_of_the_hand_loads_or_gets_one_line(load, at, deleted, typed):
    try:
        load(CLEAN[:at] + typed + CLEAN[at + deleted :])
    except BadInput as error:
        assert re.fullmatch(r".*, line \d+.*", str(error))


def test_a_file_that_cannot_be_read_is_never_taken_for_an_empty_one(tmp_path):
    (tmp_path / "link").symlink_to("gone")
    for unreadable in (tmp_path, tmp_path / "link"):
        with pytest.raises(BadInput, match="Cannot read"):
            load_node(unreadable)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "node: {listen: none}\nagents: {pm: , a: {command: [x], timeoutMs: none, prompt: 😀}}",
        "name: docs\nagents: {pm: }\nscheduler: {quietAgentMonitor: {rules: [{agent: pm}]}}",
    ],
)
def test_a_checked_file_shows_its_defaults_and_loads_to_the_same(tmp_path, content):
    file = tmp_path / "any.yaml"
    file.write_text(content, "utf-8")
    filled = check(file)
    assert filled["scheduler"]["maxSignalsPerActivation"] == 20
    assert ("limits" in filled) != content.startswith("name")
    file.write_text(json.dumps(filled))
    assert check(file) == filled


def test_the_manuals_examples_load(load):
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)
    assert examples
    assert all(load(example) != load("") for example in examples)


def test_the_manual_lists_every_limit_with_its_default(load):
    table = MANUAL.read_text("utf-8").partition("\n## limits")[2]
    rows = dict(re.findall(r"^\| `(\w+)` \| `(.+?)` \|", table, re.MULTILINE))
    assert set(rows) == set(map(to_camel, Limits._fields))
    assert load(json.dumps({"limits": rows})).limits == Limits()
