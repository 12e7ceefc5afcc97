"""Project files: agents, containers, nudges, monitors and their templates."""

from pathlib import Path

import pytest

from meshpost.errors import BadInput
from node.config.load import load_project
from scheduler.config import template
from scheduler.config.spec import ProjectSpec


@pytest.fixture
def load(tmp_path):
    def load(agents="pm: ", rest=""):
        path = tmp_path / "docs.yaml"
        path.write_text(f"name: Docs\nagents: {{{agents}}}\n{rest}\n")
        return load_project(path)

    return load


def test_a_count_makes_numbered_agents_in_file_order(load):
    roster = load("Writer: {count: 2, role: Author}, pm: ").roster()
    assert list(roster) == ["writer-1", "writer-2", "pm"]
    assert roster["writer-2"].role == "author"


def test_an_agents_keys_choose_its_runner(load):
    agents = load("a: , b: {command: [x]}, c: {command: [x], docker: {image: i}}").agents
    assert [agent.runner for agent in agents.values()] == ["attached", "process", "docker"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("[run, 010, no, 1.10, null, '']", ["run", "010", "no", "1.10", "null", ""]),
        ("run --say 'two words'", ["run", "--say", "two words"]),
        ("[~/run, ~/as-is]", [str(Path.home() / "run"), "~/as-is"]),
    ],
)
def test_a_commands_words_stay_as_written(load, written, words):
    assert load(f"a: {{command: {written}}}").agents["a"].command == words


def test_paths_start_at_the_files_folder(load, tmp_path):
    agents = load(
        "a: {command: [x]}, b: {command: [x], cwd: src}, c: {command: [x], cwd: ~ },"
        "d: {docker: {image: i, mounts: ['data:/data/:RO']}}"
    ).agents
    assert [agents[name].cwd for name in "abc"] == [tmp_path, tmp_path / "src", Path.home()]
    [mount] = agents["d"].docker.mounts
    assert (mount.source, mount.target, mount.readonly) == (tmp_path / "data", "/data", True)


@pytest.mark.parametrize(("written", "read"), [("1500", 1500), ("2M", 120_000), ("None", None)])
def test_a_timeout_is_milliseconds_a_duration_or_none(load, written, read):
    assert load(f"a: {{command: [x], timeoutMs: {written}}}").agents["a"].timeout_ms == read


def test_the_standing_channels_always_exist(load):
    assert load(rest="channels: [News]").all_channels == ["#project", "#blocked", "#news"]


def test_only_the_no_effect_nudge_is_on_by_default(load):
    settings = load().scheduler
    enabled = [key for key, value in settings if getattr(value, "enabled", False)]
    assert enabled == ["no_effect_nudge"]


def test_a_monitors_rules_take_what_they_do_not_set_from_it(load):
    monitor = load(
        rest="scheduler: {quietAgentMonitor: {enabled: true, recipient: user, priority: p1,"
        " rules: [{agent: pm}, {agent: pm, priority: P3}, {agent: w@beta}]}}"
    ).scheduler.quiet_agent_monitor
    assert [(rule.id, rule.recipient, rule.priority) for rule in monitor.rules] == [
        ("pm", "user", 1),
        ("pm:2", "user", 3),
        ("w@beta", "user", 1),
    ]
    assert {rule.message for rule in monitor.rules} == {monitor.message}


@pytest.mark.parametrize(("more", "read"), [("", 5), (", maxSignalsPerActivation: 7", 7)])
def test_the_older_name_for_an_activations_size_yields_to_the_newer(load, more, read):
    project = load(rest=f"scheduler: {{maxPromptMessages: 5{more}}}")
    assert project.scheduler.max_signals_per_activation == read


@pytest.mark.parametrize("by_alias", [True, False])
def test_a_stored_project_reads_back_the_same(load, by_alias):
    project = load(
        "pm: , w: {count: 2, command: [x], timeoutMs: none, env: {A: 1}},"
        "d: {docker: {image: i, memory: 1g, mounts: ['.:/src']}}",
        "scheduler: {failedAgentMonitor: {enabled: true, rules: [{agent: w-1}]}}",
    )
    stored = project.model_dump_json(by_alias=by_alias)
    assert ProjectSpec.model_validate_json(stored).model_dump() == project.model_dump()


@pytest.mark.parametrize(
    ("agents", "advice"),
    [
        ("", "needs an agent"),
        ("user: ", "reserved"),
        ("pm: , PM: ", "ignore letter case"),
        ("w: {count: 2}, w-2: ", "two agents named 'w-2'"),
        ("w" * 63 + ": {count: 1}", "Shorten it"),
        ("a: {count: 9000}, b: {count: 9000}", "at most 10,000"),
        ("a: {reply: stdout}", "Nothing runs this agent"),
        ("a: {command: []}", "names no program"),
        ("a: {command: x | y}", "without a shell"),
        ("a: {command: [x], timeoutMs: 5 min}", "Write 500ms"),
        ("a: {command: [x], env: {A=1: }}", "NAME: value"),
        ("a: {command: [x], docker: }", "has no value"),
        ("a: {image: i}", "under docker"),
        ("a: {tools: ['a b']}", "not a tool"),
        ("a: {cwd: ., docker: {image: i}}", "Remove cwd"),
        ("a: {docker: {image: i, memory: 512}}", "Give a unit"),
        ("a: {docker: {image: i, mounts: ['docker.sock:/s']}}", "Docker socket"),
        ("a: {docker: {image: i, mounts: ['a://activation/x']}}", "is taken"),
        ("a: {docker: {image: i, mounts: ['a:/x', 'b:/x/']}}", "Two mounts"),
    ],
)
def test_a_bad_agent_gets_advice(load, agents, advice):
    with pytest.raises(BadInput, match=f"line 2, agents.*{advice}"):
        load(agents)


@pytest.mark.parametrize(
    ("block", "advice"),
    [
        ("allQuietNudge: {enabled: true, targetAgent: pmm}", "Did you mean 'pm'"),
        ("failedNudge: {message: '{{agnet}}'}", "Did you mean 'agent'"),
        ("failedNudge: {backoffFactor: 0.5}", "at least 1"),
        ("failedNudge: {enabled: maybe}", "true or false"),
        ("quietAgentMonitor: {rules: [{agent: 'any:coder'}]}", "not one agent"),
        ("quietAgentMonitor: {rules: [{id: a, agent: pm}, {id: a, agent: pm}]}", "Two rules"),
    ],
)
def test_a_bad_scheduler_block_gets_advice(load, block, advice):
    with pytest.raises(BadInput, match=f"line 3, scheduler.*{advice}"):
        load(rest=f"scheduler: {{{block}}}")


def test_a_value_in_a_template_stays_text():
    values = {"error": r"{{agent}} \1", "agent": "pm", "attempt": 0}
    text = "{{ agent }} {{attempt}}: {{error}}{{now}}"
    assert template.render(text, values) == r"pm 0: {{agent}} \1"
