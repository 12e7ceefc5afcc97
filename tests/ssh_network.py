"""A laptop and its hosts in network namespaces, where nothing is open but each host's real sshd.

ssh and sshd use only the keys and settings made here. A login's HOME is a folder of the test's,
with a chatty profile, and with meshpost where pipx puts it: off the PATH.
"""

import shlex
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.browser import chromium
from tests.namespaces import private_network
from tests.programs import need
from tests.system.harness import MESHPOST, eventually

_ONLY_SSH = """
table inet only_ssh {
    chain input {
        type filter hook input priority 0; policy drop;
        iif lo accept
        tcp dport 22 accept
        tcp sport 22 accept
    }
}
"""
_SERVER = """
ListenAddress {address}:22
HostKey {keys}/host
AuthorizedKeysFile {keys}/user.pub
Banner {keys}/banner
SetEnv HOME={login} PATH=/usr/bin:/bin
PidFile none
StrictModes no
PermitUserRC no
PasswordAuthentication no
KbdInteractiveAuthentication no
LogLevel ERROR
"""
_CLIENT = """
Host *
    IdentityFile {identity}
    UserKnownHostsFile {keys}/known
    GlobalKnownHostsFile /dev/null
    HostKeyAlias host
    StrictHostKeyChecking yes
    RequestTTY force
"""
_PROFILE = 'echo "You have mail."; echo "Disk 99% full" >&2; printf "no end of line"\n'


class Sshd:
    """On a machine whose host name is its node's."""

    def __init__(self, host, login, keys):
        self._host, self._config, self._process = host, login / "sshd_config", None
        self._config.write_text(_SERVER.format(address=host.address, keys=keys, login=login))

    def start(self):
        Path("/run/sshd").mkdir(exist_ok=True)
        named = ["sh", "-c", 'hostname "$0" && exec "$@"', self._host.name]
        words = [need("unshare"), "--uts", *named, need("sshd"), "-Def", self._config]
        self._process = subprocess.Popen(words, preexec_fn=self._host.namespace.enter)
        eventually(lambda: self._host.namespace.run("ss", "-Hltn", "sport", "22"))

    def stop(self):
        """With its sessions, as a reboot would."""
        if self._process.poll() is None:
            for session in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if session.name().startswith("sshd"):
                        session.kill()
            self._process.kill()
            self._process.wait()


class SshNetwork:
    def __init__(self, folder, network, stack):
        self._folder, self._network, self._stack = folder, network, stack
        self.cut, self.heal = network.cut, network.heal
        self.keys = keys = folder / "keys"
        keys.mkdir()
        for name in ("host", "user"):
            make = [need("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", keys / name]
            subprocess.run(make, check=True)
        (keys / "known").write_text(f"host {(keys / 'host.pub').read_text()}")
        (keys / "banner").write_text("Authorised use only.\n")
        (keys / "names").touch()
        self.ssh = self.ssh_with(keys / "user")
        self.laptop = self._machine("laptop", folder / "laptop")
        self.laptop.env["SSH_AUTH_SOCK"] = ""
        self.laptop.configure()

    def ssh_with(self, identity):
        """A value for --ssh, which knows each host by its name."""
        config = self.keys / f"config-{Path(identity).name}"
        settings = _CLIENT.format(identity=identity, keys=self.keys)
        config.write_text(f"Include {self.keys}/names\n{settings}")
        return shlex.join([need("ssh"), "-F", str(config)])

    def add(self, name, config=None):
        """A host with `sshd` running, and no node. With no `config` it has no home either."""
        login = self._folder / name
        host = self._machine(name, login / ".local/share/meshpost")
        host.program = login / ".local/bin/meshpost"
        host.program.parent.mkdir(parents=True)
        host.program.write_text(f'#!/bin/sh\nexec {shlex.join(MESHPOST)} "$@"\n')
        host.program.chmod(0o755)
        (login / ".bashrc").write_text(_PROFILE)
        if config is not None:
            host.configure(config)
        with (self.keys / "names").open("a") as names:
            names.write(f"Host {name}\n    HostName {host.address}\n")
        host.sshd = Sshd(host, login, self.keys)
        host.sshd.start()
        self._stack.callback(host.sshd.stop)
        return host

    def pair(self, host, *options, ssh=None, **how):
        return self.laptop.run("pair", host.name, "--ssh", ssh or self.ssh, *options, **how)

    def chromium(self):
        """A browser on the laptop."""
        program = self._folder / "chromium"
        words = [
            need("nsenter"),
            "--net",
            "--target",
            str(self.laptop.namespace.pid),
            need("chromium"),
        ]
        program.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        program.chmod(0o755)
        return chromium(program)

    def _machine(self, name, home):
        machine = self._network.plug(name, home)
        machine.namespace.run("nft", "-f", "-", stdin=_ONLY_SSH)
        return machine


@contextmanager
def ssh_network(folder):
    """Needs root. The laptop's node does not run until the first `pair`."""
    with private_network(folder) as network, ExitStack() as stack:
        yield SshNetwork(Path(folder), network, stack)
