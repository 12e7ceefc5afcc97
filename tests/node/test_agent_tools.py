"""The rules of the tools: what is offered, what it costs, and how text is put into pages."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshpost.client.watching import ARGUMENTS
from meshpost.errors import BadInput
from meshpost.units import parse_duration
from node.agents.mcp.server import INSTRUCTIONS
from node.agents.tools import catalogue, pages
from node.agents.tools.builtin.mail import Receive, Send
from node.agents.tools.builtin.watch import SENTINELS, Watch
from scheduler.sentinels import kinds


def offered(*allowed):
    return {tool.name: tool.schema for tool in catalogue.own(allowed)}


def kinds_in(watch):
    return re.findall(r"[:;] (\w+) ", watch["properties"]["kind"]["description"])


def test_the_tools_cost_under_1500_tokens_even_at_two_and_a_half_bytes_a_token():
    listed = [
        {"name": f"mcp__meshpost__{name}", "description": description, "inputSchema": schema}
        for name, description, schema in catalogue.own(["*"])
    ]
    assert len(listed) == 10
    assert len((json.dumps(listed) + INSTRUCTIONS).encode()) / 2.5 < 1_500


def test_schemas_use_only_the_keywords_that_every_provider_takes():
    for schema in offered("*").values():
        for each in schema["properties"].values():
            assert "type" in each
            assert set(each) <= {"type", "description", "enum", "items"}


def test_every_kind_of_sentinel_is_offered():
    assert set(kinds_in(offered("*")["watch"])) > set(ARGUMENTS)


def test_an_allow_list_removes_tools_kinds_and_arguments():
    assert offered() == {}
    assert list(offered("messages.*")) == ["send", "receive", "thread"]
    some = offered("sentinels.file", "coordination.*")
    assert kinds_in(some["watch"]) == ["file", "list", "cancel"]
    assert some["end_turn"]["properties"] == {}
    assert offered("completion.submit")["end_turn"]["required"] == ["report"]
    assert "report" in offered("*")["end_turn"]["properties"]


def test_toolpack_names_are_distinct_and_fit_every_client():
    dotted = ["claims.take", "a_b.c", "a.b_c", "a-b.c", "end.turn", "9.größe", "p." + "x" * 90]
    named = catalogue.safe_names(dotted)
    assert sorted(named.values()) == sorted(dotted)
    assert named["claims_take"] == "claims.take"
    assert "end_turn" not in named
    assert all(re.fullmatch(r"[A-Za-z_]\w{0,47}", name, re.ASCII) for name in named)
    assert catalogue.safe_names(reversed(dotted)) == named


def test_arguments_are_read_as_models_write_them():
    sent = Send.read({"to": "", "body": 42, "reply_to": "7K", "priority": None})
    assert (sent.to, sent.body, sent.priority) == (None, "42", "P3")
    assert Receive.read({"wait": "30"}).wait == 30
    assert Watch.read({"kind": "pid", "args": [7], "for": 90}).args == ["7"]


def test_a_wrong_argument_is_named_with_the_right_ones():
    with pytest.raises(BadInput, match=r"body: Field required.*Did you mean 'reply_to'.*to, body"):
        Send.read({"replyTo": "7K"})


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.text('a"\n\0é😀', max_size=300), st.integers(20, 200))
def test_parts_fit_their_room_and_add_up_to_the_text(text, room):
    part, found = pages.Part({}, text, 0, len(text)), []
    while part:
        fitted = part.within(room)
        found.append(text[fitted.start : fitted.end])
        part = fitted.rest
    assert "".join(found) == text
    assert all(pages.size(each) <= room for each in found)
    assert all(pages.size(each) > room - 6 for each in found[:-1])


def test_watch_names_each_default_lifetime():
    said = offered("*")["watch"]["properties"]["for"]["description"]
    usual, *others = said.removeprefix("Default ").split("; ")
    named = dict(each.split() for each in others)
    for kind in SENTINELS:
        assert parse_duration(named.get(kind, usual)) == kinds.named(kind).lifetime
