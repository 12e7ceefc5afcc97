"""Which settings `connect` and `disconnect` edit, so that `--auto` reaches every git worktree.

In any worktree Claude Code reads the main checkout's hooks, and the servers that `.claude.json` has
for that checkout. The others read nothing of it. So they get the user's settings, whose commands
name the repositories that they are for.
"""

from pathlib import Path

from meshpost.errors import BadInput
from node.agents.connect.editing import ClientSettings
from node.agents.connect.settings import Identity
from node.agents.connect.settings_file import SettingsFile
from node.agents.hooks import checkout
from node.agents.hooks.dialects import AUTO, DIALECTS


def main_checkout(client: str, folder: Path) -> Path | None:
    """The folder whose settings this client reads in all the worktrees of a repository."""
    main = checkout.repository(str(folder)) if client == "claude" else None
    return Path(main) if main and Path(main, ".git").is_dir() else None


class Edit:
    """One command's changes for a folder, or with None for the user. It writes nothing."""

    def __init__(self, client: str, folder: Path | None) -> None:
        self._client, self._folder = client, folder
        self._files: dict[Path, SettingsFile] = {}
        self.repository = checkout.repository(str(folder)) if folder else None
        self._main = main_checkout(client, folder) if folder else None

    def changed(self) -> list[SettingsFile]:
        return [each for each in self._files.values() if each.is_changed]

    def connect(self, identity: Identity, tmux: bool) -> ClientSettings:
        """Returns the settings that now hold it."""
        setup = self._settings(self._folder)
        if identity.agent != AUTO or not self.repository:
            if self._folder == self._main and setup.is_auto():
                self._of_main().disconnect(AUTO)
        elif self._main:
            self._of_main()  # An unusable file is named before anything else.
            for folder in dict.fromkeys((self._folder, self._main)):
                if not (plain := self._settings(folder)).is_auto():
                    plain.disconnect(None)
            setup = self._of_main()
        else:
            if setup.hooks_file is not (user := self._settings(None)).hooks_file:
                setup.disconnect(None)
            setup, identity = user, self._beside(user.identity(), identity, self.repository)
        setup.connect(identity, tmux)
        return setup

    def disconnect(self, agent: str | None) -> Identity | None:
        """Returns what was connected. The nearest connection alone is taken out."""
        setup = self._settings(self._folder)
        if self._main and not (self._folder != self._main and setup.identity(agent)):
            setup = self._of_main() if self._settings(self._main).is_auto() else setup
        if was := setup.identity(agent):
            setup.disconnect(agent)
        elif self.repository and agent is None:
            was = (user := self._settings(None)).identity()
            if was is None or self.repository not in was.within:
                return None
            if rest := tuple(each for each in was.within if each != self.repository):
                user.connect(was._replace(within=rest), user.uses_tmux())
            else:
                user.disconnect(None)
        return was

    def _beside(self, present: Identity | None, wanted: Identity, repository: str) -> Identity:
        """The user's settings hold one connection, which other folders may depend on."""
        if present is None or present.within == (repository,):
            return wanted._replace(within=(repository,))
        if (present.agent, present.home, present.role) != (AUTO, wanted.home, wanted.role):
            how = (
                "with another --role or --home" if present.agent == AUTO else f"as {present.agent}"
            )
            raise BadInput(
                f"{DIALECTS[self._client].title} reaches worktrees only by your own settings, and "
                f"those connect it {how}. Add --user to replace that for all your folders, or "
                f"first run `meshpost disconnect {self._client} --user`."
            )
        within = present.within and tuple(dict.fromkeys((*present.within, repository)))
        return wanted._replace(within=within)

    def _settings(self, folder: Path | None) -> ClientSettings:
        return ClientSettings(self._client, folder, opened=self._files)

    def _of_main(self) -> ClientSettings:
        return ClientSettings(self._client, self._main, for_worktrees=True, opened=self._files)
