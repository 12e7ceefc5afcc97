"""Which mail a node accepts, holds or refuses, and at what priority."""

import pytest

from node.config.policy import RuleSpec
from node.mail.policy import Policy


def decide(rules, source="pm@alpha", to="w", priority=3, kind="message", standing="hold", **more):
    policy = Policy([RuleSpec.model_validate(rule) for rule in rules], "beta")
    return policy.decide(source, to, priority, kind, standing, **more)


def matches(condition, **message):
    return decide([{**condition, "action": "refuse"}], **message).rule == 1


@pytest.mark.parametrize("standing", ["accept", "hold", "refuse"])
def test_with_no_rule_the_peers_standing_decides(standing):
    assert decide([], standing=standing) == (standing, 3, f"alpha's standing is {standing}", None)


def test_local_mail_is_accepted_unless_a_rule_says_otherwise():
    local = {"source": "pm@beta", "standing": None}
    assert decide([], **local).action == "accept"
    assert decide([{"to": "w", "action": "hold"}], **local).action == "hold"


def test_the_first_matching_rule_decides_whatever_the_standing():
    rules = [{"to": "x", "action": "hold"}, {"to": "w", "action": "accept"}, {"action": "refuse"}]
    assert decide(rules, standing="refuse") == ("accept", 3, "policy rule 2 (to: w)", 2)


def test_a_rules_own_reason_is_given():
    assert decide([{"action": "refuse", "reason": "Closed.\n"}]).reason == "Closed."


SENDERS = ["pm@alpha", "qa@alpha", "docs/pm@alpha", "pm@alpha2", "pm@beta"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    {
        "*": SENDERS,
        "PM@Alpha": ["pm@alpha"],
        "*@alpha": ["pm@alpha", "qa@alpha", "docs/pm@alpha"],
        "pm@*": ["pm@alpha", "pm@alpha2", "pm@beta"],
        "pm@alpha?": ["pm@alpha2"],
        "[!p]?@alpha": ["qa@alpha"],
        "*/pm@alpha": ["pm@alpha", "docs/pm@alpha"],
        "default/*@alpha": ["pm@alpha", "qa@alpha"],
        "pm": ["pm@beta"],
        "p.@alpha": [],
    }.items(),
)
def test_from_is_a_glob_on_the_senders_address(pattern, matched):
    assert [each for each in SENDERS if matches({"from": pattern}, source=each)] == matched


RECIPIENTS = ["w-1", "docs/w-1", "#project", "user"]


@pytest.mark.parametrize(
    ("pattern", "matched"),
    {
        "*": RECIPIENTS,
        "w-*": ["w-1"],
        "*/w-*": ["w-1", "docs/w-1"],
        "docs/*": ["docs/w-1"],
        "#*": ["#project"],
        "w": [],
    }.items(),
)
def test_to_is_a_glob_on_the_local_recipient(pattern, matched):
    assert [each for each in RECIPIENTS if matches({"to": pattern}, to=each)] == matched


def test_a_rule_needs_all_of_its_conditions():
    rule = {"priority": ["p0", "1"], "kind": "sentinel.*"}
    assert matches(rule, priority=1, kind="sentinel.killed")
    assert not matches(rule, priority=2, kind="sentinel.killed")
    assert not matches(rule, priority=1, kind="message")


@pytest.mark.parametrize(
    ("rules", "standing", "priorities"),
    [
        ([], "accept", [1, 1, 2, 3]),
        ([{"action": "accept"}], "accept", [1, 1, 2, 3]),
        ([{"action": "accept", "maxPriority": "P0"}], "accept", [0, 1, 2, 3]),
        ([{"action": "hold", "maxPriority": "P2"}], "accept", [2, 2, 2, 3]),
        ([], None, [0, 1, 2, 3]),
        ([{"action": "accept", "maxPriority": "P2"}], None, [2, 2, 2, 3]),
    ],
)
def test_only_a_rule_lets_a_peer_interrupt_and_none_raises_a_priority(rules, standing, priorities):
    assert [decide(rules, priority=n, standing=standing).priority for n in range(4)] == priorities


def test_an_awaited_reply_passes_a_hold_standing_and_nothing_else():
    assert decide([], awaited=True, priority=0)[:2] == ("accept", 1)
    assert decide([], awaited=True, standing="refuse").action == "refuse"
    assert decide([{"action": "hold"}], awaited=True).action == "hold"


def test_an_earlier_decision_does_not_outlast_its_standing():
    policy = Policy([], "beta")
    for standing in ("accept", "refuse", "hold"):
        assert policy.decide("pm@alpha", "w", 3, "message", standing).action == standing
