"""Putting our entries among a client's settings, finding them, and taking them out."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import InlineTable

from node.agents.connect import settings
from node.agents.connect.settings import SERVER, Identity, settings_paths
from node.agents.connect.settings_file import SettingsFile
from node.agents.hooks import shortcut
from node.agents.hooks.dialects import AUTO, Json

_APPROVED = "enabledMcpjsonServers"  # Claude Code asks before it starts any other of a folder's.


class InstalledHook(NamedTuple):
    event: str
    group: Json
    handler: Json
    identity: Identity


class ClientSettings:
    """One client's settings, for a folder or with None for the user. It writes nothing."""

    def __init__(
        self,
        client: str,
        folder: Path | None,
        for_worktrees: bool = False,
        opened: dict[Path, SettingsFile] | None = None,
    ) -> None:
        """`opened` has the files that other settings of the same edit have read."""
        self.client, self.folder = client, folder
        where = settings_paths(client, folder, for_worktrees)
        opened = {} if opened is None else opened
        self._keys, self._for_worktrees = where.servers_keys, for_worktrees
        self._approves = client == "claude" and folder is not None and not for_worktrees
        for path in (where.hooks, where.servers):
            if path not in opened:
                opened[path] = SettingsFile(path, has_comments=client == "gemini")
        self.hooks_file, self.servers_file = opened[where.hooks], opened[where.servers]

    def files_in_folder(self) -> list[Path]:
        return [self.hooks_file.path, *([] if self._for_worktrees else [self.servers_file.path])]

    def identity(self, agent: str | None = None) -> Identity | None:
        """Whom they connect, if that is `agent` or it is None."""
        found = [*(hook.identity for hook in self.hooks()), self.server()]
        return next((each for each in found if each and agent in (None, each.agent)), None)

    def is_auto(self) -> bool:
        return any(hook.identity.agent == AUTO for hook in self.hooks())

    def uses_tmux(self) -> bool:
        return any("--tmux" in _words(hook.handler) for hook in self.hooks())

    def changed(self) -> list[SettingsFile]:
        return [f for f in dict.fromkeys((self.hooks_file, self.servers_file)) if f.is_changed]

    def hooks(self) -> Iterator[InstalledHook]:
        """Ours, whichever installation wrote them."""
        for event, groups in self._section(self.hooks_file, "hooks", dict).items():
            for group in _items(groups):
                for handler in _items(group.get("hooks")):
                    if identity := Identity.of(_words(handler), "hook", self.client):
                        yield InstalledHook(event, group, handler, identity)

    def lacks_hooks(self) -> bool:
        """Whether `connect` would add any."""
        present = Counter(hook.event for hook in self.hooks())
        wanted = settings.hooks(self.client, Identity(), wake=True)
        return any(present[event] < len(group["hooks"]) for event, (group,) in wanted.items())

    def has_shortcut(self) -> bool:
        commands = (hook.handler["command"] for hook in self.hooks())
        return any(shortcut.without(each) != each for each in commands)

    def server(self) -> Identity | None:
        entry = self._servers().get(SERVER)
        if not isinstance(entry, dict) or not isinstance(entry.get("args"), list):
            return None
        return Identity.of([str(word) for word in (entry.get("command"), *entry["args"])], "mcp")

    def connect(self, identity: Identity, tmux: bool) -> None:
        self._put_hooks(settings.hooks(self.client, identity, wake=True, tmux=tmux))
        self._put_server(settings.mcp_server(identity))
        if self._approves and SERVER not in self._section(self.hooks_file, _APPROVED, list):
            self.hooks_file.data.setdefault(_APPROVED, []).append(SERVER)

    def disconnect(self, agent: str | None) -> None:
        """With None, whichever agent is connected."""
        data = self.hooks_file.data
        for hook in list(self.hooks()):
            if agent in (None, hook.identity.agent):
                self._remove(hook)
                _drop_if_empty(data["hooks"], hook.event)
                _drop_if_empty(data, "hooks")
        if (server := self.server()) and agent in (None, server.agent):
            del self._servers()[SERVER]
            for depth in reversed(range(len(self._keys))):
                _drop_if_empty(self._servers(depth), self._keys[depth])
            if self._approves and SERVER in self._section(self.hooks_file, _APPROVED, list):
                data[_APPROVED].remove(SERVER)
                _drop_if_empty(data, _APPROVED)

    def _put_hooks(self, wanted: Json) -> None:
        """A hook that is right stays where it is: Codex trusts each by its place."""
        present = list(self.hooks())
        table = self.hooks_file.data.setdefault("hooks", {})
        for event in dict.fromkeys([*wanted, *(hook.event for hook in present)]):
            ours = [hook for hook in present if hook.event == event]
            handlers = wanted[event][0]["hooks"] if event in wanted else []
            if len(ours) == len(handlers):
                for hook, handler in zip(ours, handlers, strict=True):
                    hook.handler.update(handler)
                continue
            if not isinstance(table.setdefault(event, []), list):
                raise self.hooks_file.unusable(f"has a `hooks.{event}` that is not a list")
            for hook in ours:
                self._remove(hook)
            table[event] += wanted.get(event, [])
            _drop_if_empty(table, event)

    def _put_server(self, wanted: Json) -> None:
        file = self.servers_file
        entry = self._servers().get(SERVER)
        if entry is not None and self.server() is None:
            raise file.unusable(f"already has an MCP server {SERVER!r} that runs something else")
        if entry is not None:  # The user may have added to it.
            for key, value in wanted.items():
                if entry[key] != value:
                    entry[key] = value
            return
        servers = file.data
        for key in self._keys:
            servers = servers.setdefault(key, tomlkit.table(True) if file.is_toml else {})
        if file.is_toml and (isinstance(servers, InlineTable) or _is_dotted(file, self._keys[0])):
            inline = tomlkit.inline_table()
            inline.update(wanted)
            wanted = inline
        servers[SERVER] = wanted

    def _servers(self, depth: int | None = None) -> Any:
        """Their map, or one on the way down to it."""
        found = self.servers_file.data
        for key in self._keys[:depth]:
            if not isinstance(found := found.get(key, {}), dict):
                raise self.servers_file.unusable(f"has a `{key}` that is not a map")
        return found

    def _remove(self, hook: InstalledHook) -> None:
        hook.group["hooks"].remove(hook.handler)
        if not hook.group["hooks"]:
            self.hooks_file.data["hooks"][hook.event].remove(hook.group)

    def _section(self, file: SettingsFile, key: str, kind: type) -> Any:
        value = file.data.get(key, kind())
        if not isinstance(value, kind):
            raise file.unusable(f"has a `{key}` that is not a {'list' if kind is list else 'map'}")
        return value


def _is_dotted(file: SettingsFile, name: str) -> bool:
    """A table header there would take in the keys that follow it."""
    return any(key and key.is_dotted() and key.key == name for key, _ in file.data.body)


def _items(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _words(handler: Json) -> list[str]:
    try:
        return shlex.split(shortcut.without(str(handler.get("command"))))
    except ValueError:
        return []


def _drop_if_empty(parent: Any, key: str) -> None:
    if key in parent and not parent[key]:
        del parent[key]
