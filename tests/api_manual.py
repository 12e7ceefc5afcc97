"""`python -m tests.api_manual` writes the lists of the local API's manual from the declarations.

A list stands between `<!-- operations: MODULE... -->`, or `<!-- records -->`, and `<!-- end -->`.
"""

import re
from pathlib import Path
from types import NoneType, UnionType
from typing import Union, get_args, get_origin

from meshpost.text import flattened
from node.api.arguments import TYPE_NAMES
from node.api.paging import Page
from node.api.shapes import fields_of
from tests.declared import DECLARED

MANUAL = Path(__file__).parents[1] / "docs/reference/local-api.md"
_LIST = re.compile(r"(?s)(<!-- (?:records|operations: ([\w. ]+)) -->\n).*?(<!-- end -->)")


def rewritten(text, operations=DECLARED):
    records = sorted(set(_records_in(each.result for each in operations.values())), key=_name)
    left = dict(operations)

    def listing(match):
        if not match[2]:
            items = [_record(record, records) for record in records]
        else:
            items = []
            for module in match[2].split():
                its = [n for n, each in left.items() if each.handler.__module__ == f"node.{module}"]
                items += [_operation(left.pop(name), records) for name in its]
        lines = "".join(f"- {flattened(item)}\n" for item in items)
        return f"{match[1]}\n{lines}\n{match[3]}"

    text = _LIST.sub(listing, text)
    assert not left, f"Name the modules of {', '.join(left)} above a list in {MANUAL.name}."
    return text


def _record(record, records):
    shape = _shape(record, [other for other in records if other is not record])
    return f"**{_name(record)}** is `{shape}`. {flattened(record.__doc__)}"


def _operation(operation, records):
    """With its docstring's first sentence. The operation `operations` gives the whole."""
    assert operation.summary, f"{operation.name} needs a docstring."
    needs = " (operator)" if operation.operator else operation.tool and f" (`{operation.tool}`)"
    arguments = ", ".join(map(_argument, operation.arguments.declared.values()))
    takes = arguments and f": `{arguments}`"
    result = _type(operation.result, records)
    does = re.split(r"(?<=\.) ", operation.summary)[0]
    return f"**`{operation.name}`**{needs or ''}{takes} → `{result}`. {does}"


def _argument(argument):
    shown = _entry(argument.name, not argument.is_required, argument.type_name)
    if argument.is_required or argument.default in (None, "", ()):
        return shown
    default = getattr(argument.default, "name", argument.default)
    return f"{shown} = {default}" if default else shown


def _entry(name, is_optional, kind):
    return name + ("?" if is_optional else "") + ("" if kind == "text" else f": {kind}")


def _type(hint, records):
    if get_origin(hint) is list:
        return f"[{_type(get_args(hint)[0], records)}]"
    if get_origin(hint) is Page:
        return f"page of {_type(get_args(hint)[0], records)}"
    if fields_of(hint) is None:
        return TYPE_NAMES[hint]
    return _name(hint) or _shape(hint, records)


def _shape(hint, records):
    for record in records:
        if fields_of(record).items() <= fields_of(hint).items():
            return f"{_name(record)} + {{{_fields(hint, records, fields_of(record))}}}"
    return f"{{{_fields(hint, records)}}}"


def _fields(hint, records, leave_out=()):
    entries = []
    for name, (field, is_required) in fields_of(hint).items():
        may_be_nil = get_origin(field) in (Union, UnionType) and NoneType in get_args(field)
        kind = _type(get_args(field)[0] if may_be_nil else field, records)
        if name not in leave_out:
            entries.append(_entry(name, may_be_nil or not is_required, kind))
    return ", ".join(entries)


def _name(hint):
    """A type whose name ends in `Record` is described once, and is then called by the rest."""
    name = getattr(hint, "__name__", "")
    return name.removesuffix("Record").lower() if name.endswith("Record") else None


def _records_in(hints):
    for hint in hints:
        if _name(hint):
            yield hint
        yield from _records_in(get_args(hint))
        yield from _records_in(field for field, _ in (fields_of(hint) or {}).values())


if __name__ == "__main__":
    MANUAL.write_text(rewritten(MANUAL.read_text(encoding="utf-8")), encoding="utf-8")
