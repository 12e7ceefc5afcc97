"""What another node says of itself is checked before any page or terminal sees it."""

import pytest

from node.api.attention import MOST_OF_A_NODE, TEXT, of_other_node
from node.api.remote import NodeAnswer
from node.console import needs

NEED = {"kind": "agent", "id": "a", "state": "failed", "title": "a", "text": "", "isWhole": True}
NEED |= {"sinceAt": "2027-01-01T00:00:00.000Z", "canResume": False, "run": "../../do?x"}
SOUND = {"node": "laptop", "totals": {"agent": 1}, "needs": [NEED]}


def heard(result):
    return of_other_node(NodeAnswer("beta", result, None))


@pytest.mark.parametrize(
    "result",
    [
        *(None, [], {"nodes": []}, {"nodes": [1]}),
        *({"nodes": [SOUND | {"totals": {"held": bad}}]} for bad in ("1", None, 1.5, 2**63)),
        *(
            {"nodes": [SOUND | {"needs": [NEED | bad]}]}
            for bad in (
                *({"text": b"x"}, {"sinceAt": "soon"}, {"message": "1/x"}),
                *({"id": None}, {"state": "failed side"}),
            )
        ),
    ],
)
def test_an_answer_of_another_shape_counts_as_no_answer(result):
    found = heard(result)
    assert found["error"].startswith("beta") and (found["totals"], found["needs"]) == ({}, [])


def test_a_node_cannot_pass_for_another_or_fill_the_page_or_choose_a_link():
    long = [NEED | {"text": "x" * (TEXT + 1)}] * (MOST_OF_A_NODE + 1)
    found = heard({"nodes": [SOUND | {"needs": long}, SOUND]})
    assert (found["node"], len(found["needs"])) == ("beta", MOST_OF_A_NODE)
    [group] = needs.groups([{"node": "laptop", "totals": {}, "needs": []}, found])
    row = group.rows[0]
    assert (len(row.need["text"]), row.need["isWhole"]) == (TEXT, False)
    assert (row.on, row.log) == ("beta", "/on/beta/activity/..%2F..%2Fdo%3Fx")
