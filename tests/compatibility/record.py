"""`python -m tests.compatibility.record` records this version as a release, for later ones' tests.

It writes a folder for the database's format: the backups of two homes that have something of
everything in them, what their nodes listed, and the public interface.
"""

import inspect
import json
import subprocess
import tempfile
from pathlib import Path

import click
import trio
import trio.testing

import meshpost
import node
from node.cli.root import Root
from node.schema import MIGRATIONS, open_database
from scheduler import toolpacks
from tests.declared import OPERATIONS
from tests.simulation.world import World, elapse
from tests.system.harness import MESHPOST

RELEASES = Path(__file__).with_name("releases")

# In containers, whose paths are the same on every machine.
BOX = {"command": ["work"], "docker": {"image": "example"}}
CONFIGS = {
    "alpha": {
        "node": {"name": "alpha", "listen": "127.0.0.1:0"},
        "policy": [{"to": "deployer", "action": "hold"}],
        "agents": {"pm": {"role": "lead"}, "deployer": {}, "worker": BOX, "broken": BOX},
    },
    "beta": {"node": {"name": "beta", "listen": "none"}, "agents": {"qa": {}, "dev": BOX}},
}
LISTS = ("held", "outbox", "signals", "activations", "timers", "watch.list", "tasks", "events")
# What each message with files has, by its body. A name that ends in .sh is executable.
FILES = {
    "unread, with files": {
        "out/plot ü.txt": b"a plot\n",
        "out/run.sh": b"true\n",
        "out/empty": b"",
    },
    "held, with files": {"fix.patch": b"-old\n+new\n"},
    "queued, with files": {"train.log": b"loss 0.1\n"},
}


def interface():
    """Every public name, as one line each."""
    lines = [f"operation {name}" for name in OPERATIONS]
    lines += _commands(Root("meshpost"), "meshpost")
    for module in (meshpost, node, toolpacks):
        for name in module.__all__:
            lines += _members(f"{module.__name__}.{name}", getattr(module, name))
    return sorted(set(lines))


def _commands(command, path):
    yield path
    for param in command.params:
        if isinstance(param, click.Option) and not param.hidden:
            yield from (f"{path} {spelling}" for spelling in param.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(command.get_command(context, name), f"{path} {name}")


def _members(path, value):
    yield path
    if inspect.isfunction(value):
        for place, param in enumerate(inspect.signature(value).parameters.values()):
            if param.kind in (param.POSITIONAL_OR_KEYWORD, param.KEYWORD_ONLY):
                yield f"{path}({param.name}=)"
            if param.kind is param.POSITIONAL_OR_KEYWORD:
                yield f"{path}({param.name} at {place})"
    elif inspect.isclass(value) and not issubclass(value, Exception):
        for name, member in inspect.getmembers(value):
            inherited = hasattr(tuple, name) and issubclass(value, tuple)
            if not inherited and (name == "__init__" or not name.startswith("_")):
                yield from _members(
                    f"{path}.{name}", member if inspect.isfunction(member) else None
                )


async def listings(each):
    listed = {op: await each.items(op) for op in LISTS}
    listed["jobs"] = await each.items("jobs", all=True)
    listed["inbox"] = await each.items("inbox")
    listed["peers"] = [
        {key: peer[key] for key in ("name", "key", "standing", "admin")}
        for peer in await each.call("peers")
    ]
    listed["callers"] = (await each.call("a2a"))["callers"]
    listed["usage"] = await each.call("usage")
    listed["projects"] = await each.call("project.list")
    # A file's path is made when it is shown, and depends on where the home is.
    return json.loads(json.dumps(listed).replace(str(each.home.path), "HOME"))


async def _send_files(sender, to, body, folder):
    for name, data in FILES[body].items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if name.endswith(".sh") else 0o644)
    tops = sorted({name.partition("/")[0] for name in FILES[body]})
    await sender.send(to, body, attach=tops, cwd=str(folder))


async def _fill(folder):
    async with trio.open_nursery() as nursery:
        world, nodes = World(nursery, folder), []
        for name, config in CONFIGS.items():
            nodes.append(await world.add(name, config, start=False))
            nodes[-1].db = open_database(nodes[-1].home.database)
            nodes[-1].home.key.write_text(name.encode().ljust(32, b".").hex() + "\n")
            await nodes[-1].start()
        alpha, beta = nodes
        await world.pair(alpha, beta)
        await beta.send("pm@alpha", "read, with ünïcödé 🙂", data={"n": [1, None]})
        await alpha.recv("pm")
        await beta.send("user@alpha", "unread")
        await beta.send("deployer@alpha", "held")
        await _send_files(beta, "user@alpha", "unread, with files", folder / "sent")
        await _send_files(beta, "deployer@alpha", "held, with files", folder / "sent")
        await beta.send("nobody@alpha", "refused")
        await beta.call("channel.join", caller="qa", channel="#blocked@alpha")
        await beta.send("broken@alpha", "fails")
        await alpha.running("broken")[0].fail()
        await beta.call("task", to="worker@alpha", body="an open task")
        await elapse(1)
        await alpha.running("worker")[0].call("step", inputTokens=10, usd=0.25)
        await alpha.running("worker")[0].call("wait")
        await alpha.running("worker")[0].complete()
        await alpha.call("watch", kind="idle", params={"address": "broken"})
        job = await alpha.call("jobs.run", caller="pm", command=["true"], cwd="/", slot="gpu")
        await alpha.call("jobs.cancel", id=job["id"])
        await alpha.recv("pm")
        await alpha.call("every", schedule="10m", to="pm", body="a beat")
        await alpha.call("a2a.add", name="outsider")
        await beta.call("peers.set", name="alpha", admin=True)
        first = await alpha.call("task", caller="planner", to="dev@beta", body="first", queue=True)
        then = {"caller": "planner", "to": "dev@beta", "body": "second", "after": [first["id"]]}
        await alpha.call("task", **then)
        await beta.call("send.many", to="planner@alpha", bodies=["read", "in one run"])
        await elapse(1)
        await beta.running("dev")[0].call("wait")
        await beta.running("dev")[0].complete()
        await elapse(1)
        world.partition(alpha, beta)
        await elapse(1)
        await alpha.recv("planner")  # Their receipts cannot leave.
        await alpha.send("qa@beta", "queued", key="once")
        await _send_files(alpha, "qa@beta", "queued, with files", folder / "sent")
        await elapse(1)
        listed = {each.name: await listings(each) for each in nodes}
        for each in nodes:
            await each.crash()
            each.db.close()
        return {"at": trio.current_time(), "listed": listed}


def main():
    release = RELEASES / f"format-{len(MIGRATIONS)}"
    release.mkdir(parents=True)  # One that is there was released, and must stay as it is.
    with tempfile.TemporaryDirectory() as folder:
        clock = trio.testing.MockClock(autojump_threshold=0)
        facts = trio.run(_fill, Path(folder), clock=clock)
        for name in CONFIGS:
            backup = ["--home", Path(folder, name), "backup", release / f"{name}.backup"]
            subprocess.run([*MESHPOST, *backup], check=True)
    (release / "listed.json").write_text(json.dumps(facts, separators=(",", ":")) + "\n")
    (release / "interface.txt").write_text("\n".join(interface()) + "\n")


if __name__ == "__main__":
    main()
