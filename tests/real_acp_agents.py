"""Two real ACP agents, each with an empty home and a scripted model. `.ci/run` installs them."""

import sys
from pathlib import Path

import yaml

from tests.model_server import Call, ModelServer
from tests.programs import missing

PROGRAMS = {"hermes": "hermes-acp", "fast-agent": "fast-agent"}


class RealAcpAgent:
    def __init__(self, name, folder):
        self.name, self.bin = name, Path(sys.prefix, "acp", name, "bin")
        if not (self.bin / PROGRAMS[name]).exists():
            missing(f"{name} is not installed; .ci/run shows how")
        self.asks = name == "hermes"  # The other asks about MCP tools, but not its own shell.
        self.home, self.cwd = folder / "home", folder / "work"
        for each in (self.home / ".hermes", self.cwd):
            each.mkdir(parents=True)
        self.model, self.steps = ModelServer(otherwise=self._answer), []
        url = f"{self.model.url}/v1"
        self.env = {"HOME": str(self.home), "PATH": f"{self.bin}:/usr/bin:/bin"}
        if name == "hermes":
            self.args = []
            model = {"provider": "custom", "default": "scripted", "base_url": url}
            config = {
                "model": model | {"api_key": "placeholder", "context_length": 200_000},
                "approvals": {"mode": "manual"},
                "security": {"tirith_enabled": False, "allow_lazy_installs": False},
            }
            (self.home / ".hermes/config.yaml").write_text(yaml.safe_dump(config))
        else:
            self.args = ["--no-update-check", "acp", "--shell", "--model", "generic.scripted"]
            self.env |= {"GENERIC_BASE_URL": url, "GENERIC_API_KEY": "placeholder"}

    def agent(self, **client):
        """An entry under `agents:`."""
        client = {"name": "acp", "path": PROGRAMS[self.name], "args": self.args, **client}
        return {"client": client, "cwd": str(self.cwd), "env": self.env}

    def shell(self, command):
        return Call("terminal" if self.name == "hermes" else "bash", command=command)

    @property
    def requests(self):
        return [each for each in self.model.requests if each.tools]

    def _answer(self, request):
        """One with no tools is a side job, such as making a title."""
        return self.steps.pop(0) if self.steps and request.tools else "Done."

    def close(self):
        self.model.close()
