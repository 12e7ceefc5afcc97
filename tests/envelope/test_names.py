"""Ids, addresses, priorities and endpoints, as people type them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envelope.address import Address, is_local_part, local_part, parse_name, split_local_part
from envelope.endpoint import Endpoint
from envelope.priority import Priority
from meshpost.errors import BadInput
from meshpost.protocol.ids import LENGTH, id_fragment, is_id, new_id, new_ids
from tests.envelope.strategies import names, text


def test_new_ids_are_well_formed_and_distinct():
    ids = {*(new_id() for _ in range(1000)), *new_ids(1000)}
    assert len(ids) == 2000
    assert all(map(is_id, ids))


@given(st.integers(1, LENGTH))
def test_either_end_of_an_id_may_be_typed_in_lower_case(size):
    whole = new_id()
    for part in (whole[:size], whole[-size:]):
        assert id_fragment(f" {part.lower()}\r\n") == part


@pytest.mark.parametrize("typed", ["", "01%", "01_", "0*", "0" * 27])
def test_a_wildcard_or_a_wrong_length_is_not_part_of_an_id(typed):
    with pytest.raises(BadInput, match="not an id"):
        id_fragment(typed)


@pytest.mark.parametrize("wrong", ["0" * 25, "8" + "0" * 25, "0" * 26 + "\n", "0" * 25 + "a"])
def test_an_id_has_one_spelling(wrong):
    assert not is_id(wrong)


@given(st.none() | names, st.sampled_from(["", "#", "any:"]), names, st.none() | names)
def test_an_address_keeps_its_parts_in_any_letter_case(project, mark, name, node):
    typed = (f"{project}/" if project else "") + mark + name + (f"@{node}" if node else "")
    address = Address.parse(f" {typed.upper()}\r\n")
    assert address == (project, mark + name, node)
    assert address.role == (name if mark == "any:" else None)


@pytest.mark.parametrize(
    "typed",
    ["", "@beta", "a@", "a@b@c", "a b", "a/b/c", "#", "any:", "é", "a" * 65, "..", "../a", "a@."],
)
def test_a_bad_address_gets_the_forms_to_write(typed):
    with pytest.raises(BadInput, match="Write agent@node"):
        Address.parse(typed)


@pytest.mark.parametrize("typed", [".", "..", "a/b", "#a", "a" * 65, ""])
def test_a_name_is_safe_as_a_folder_name(typed):
    with pytest.raises(BadInput, match="name of an agent"):
        parse_name(typed, "an agent")


def test_a_missing_project_is_the_senders_and_the_operator_has_none():
    assert Address.parse("pm").local_part() == "pm"
    assert Address.parse("pm").local_part("release") == "release/pm"
    assert Address.parse("default/pm").local_part("release") == "pm"
    assert Address.parse("user").local_part("release") == "user"


@given(names | st.just("default"), names)
def test_a_local_part_splits_into_what_made_it(project, name):
    local = local_part(project, name)
    assert is_local_part(local)
    assert split_local_part(local) == (project, name)


@pytest.mark.parametrize("other", ["default/pm", "release/user", "PM", "pm@a", "pm\n", "../pm"])
def test_a_local_part_has_one_spelling(other):
    assert not is_local_part(other)


@given(st.sampled_from(Priority), st.sampled_from(["P", "p", "", " P"]))
def test_a_priority_reads_with_or_without_its_letter(priority, letter):
    assert Priority.parse(f"{letter}{priority:d}\n") is priority


@pytest.mark.parametrize("typed", ["P4", "-1", "", "P", "PP1", "high", "1.0"])
def test_a_bad_priority_gets_the_list(typed):
    with pytest.raises(BadInput, match=r"P0 \(most urgent\)"):
        Priority.parse(typed)


@given(st.ip_addresses().map(str) | st.just("beta.example"), st.integers(0, 65535))
@pytest.mark.slow
def test_an_endpoint_reads_back_from_its_text(host, port):
    assert Endpoint.parse(str(Endpoint(host, port)).upper()) == (host, port)


def test_an_ipv6_address_has_one_spelling():
    assert Endpoint.parse("[0:0::0001]:1").host == "::1"


@pytest.mark.parametrize(
    "typed",
    ["beta", ":1", "a:65536", "::1:80", "[:::]:1", "[12]:1", "10.0.1:1", "1.2.3.256:1", "a..b:1"],
)
def test_a_bad_endpoint_gets_examples(typed):
    with pytest.raises(BadInput, match="is not HOST:PORT"):
        Endpoint.parse(typed)


@given(text, st.sampled_from([1, 1000]))
def test_any_text_is_read_or_refused_in_one_short_line(typed, times):
    for parse in (Address.parse, Endpoint.parse, Priority.parse, id_fragment):
        try:
            parse(typed * times)
        except BadInput as error:
            assert str(error).isprintable()
            assert len(str(error)) < 700
