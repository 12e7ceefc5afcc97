"""`meshpost tool`: list or call the tools that toolpacks add."""

import json
from typing import Any

import click

from meshpost.errors import BadInput
from meshpost.text import flattened
from meshpost.units import DAY
from node.cli.command import Invocation, command
from node.cli.terminal.output import complain, emit, write_lines
from node.cli.terminal.tables import Column, Item, field
from node.cli.values import parse_json, read_body


@command(
    "meshpost tool",
    """meshpost tool claims.take '{"path": "src/app.py"}'""",
    "meshpost tool claims.show --project release",
)
@click.argument("name", required=False)
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--project", metavar="NAME", help="For the operator: use this project's toolpacks.")
def tool(cli: Invocation, name: str | None, arguments: str | None, project: str | None) -> None:
    """List the tools that toolpacks give you, or call one.

    JSON is an object with the tool's arguments; - reads it from stdin.
    """
    if name is None:
        _list(cli, project)
        return
    # The tool's own timeout is the limit.
    answer = cli.call("tool.call", name=name, arguments=_read(arguments), project=project, wait=DAY)
    result = answer["result"]
    if cli.json:
        emit(answer)
    elif result is not None:
        text = result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
        write_lines(text)


def _list(cli: Invocation, project: str | None) -> None:
    columns = (
        Column("Tool", field("name"), "bold"),
        Column("Arguments", _arguments, prose=True),
        Column("Does", lambda each: flattened(each["description"]), prose=True),
    )
    with cli.client() as client:
        tools, packs = (client.call(op, project=project) for op in ("tools", "toolpacks"))
    empty = "No tools for you here. They come from the files under a project's `toolpacks`."
    others = sorted({pack["project"] for pack in packs} - {"default"})
    if others and project is None:
        empty += f" Projects with some: {', '.join(others)}. The operator adds --project NAME."
    cli.show(tools, columns, empty)
    for pack in packs:
        if pack["error"]:
            complain(pack["error"])


def _arguments(tool: Item) -> str:
    schema = tool["inputSchema"]
    return ", ".join(
        f"{name}{'' if name in schema.get('required', ()) else '?'}: {_type(shape)}"
        for name, shape in schema["properties"].items()
    )


def _type(shape: Item) -> str:
    if "enum" in shape:
        return "|".join(map(json.dumps, shape["enum"]))
    if "anyOf" in shape:
        return "|".join(map(_type, shape["anyOf"]))
    return str(shape.get("type") or shape.get("$ref", "any").rpartition("/")[2])


def _read(typed: str | None) -> dict[str, Any]:
    advice = """Write the arguments like '{"path": "app.py"}'."""
    value = parse_json(read_body(typed or "").removeprefix("\ufeff").strip() or "{}", advice)
    if not isinstance(value, dict):
        raise BadInput(f"That is not a JSON object. {advice}")
    return value
