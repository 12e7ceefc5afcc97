"""Real nodes, each in a network namespace of its own, on a network that a test can cut.

The bridge has a namespace too, so nothing is added to the machine's own network, and no packet can
leave. A namespace has no name and lasts as long as its processes: tests cannot collide. A node can
also have a small disk, which is mounted only in a mount namespace.
"""

import ctypes
import errno
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.programs import missing, need
from tests.system.harness import Node

_KINDS = {"net": ("net", 0x40000000), "mount": ("mnt", 0x20000)}  # Name in /proc, and CLONE_ flag.
_libc = ctypes.CDLL(None, use_errno=True)
# Dropped on arrival, so the sender gets no error: as when a cable is cut far away.
_FILTER = """
table ip partition {
    set unheard { type ipv4_addr; }
    chain input { type filter hook input priority 0; ip saddr @unheard drop; }
}
"""


class Namespace:
    def __init__(self, stack, kind="net"):
        file, self._flag = _KINDS[kind]
        # `cat` ends with its input, so it cannot outlive even a test run that is killed.
        words = [need("unshare"), f"--{kind}", "sh", "-c", "echo made && exec cat"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        holder = stack.enter_context(subprocess.Popen(words, text=True, **pipes))
        stack.callback(holder.kill)
        if not holder.stdout.readline():
            missing(f"no {kind} namespace can be made ({holder.stderr.read().strip()})")
        self.pid = holder.pid
        self._file = os.open(f"/proc/{self.pid}/ns/{file}", os.O_RDONLY)
        stack.callback(os.close, self._file)

    def enter(self):
        """For a child, between fork and exec. If it fails, the program is not run."""
        if _libc.setns(self._file, self._flag):
            raise OSError(ctypes.get_errno(), "setns")

    def run(self, program, *args, stdin=""):
        how = {"input": stdin, "capture_output": True, "text": True, "preexec_fn": self.enter}
        done = subprocess.run([need(program), *args], **how)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Host(Node):
    """A node whose commands, and so its daemon, run in its namespace."""

    def __init__(self, name, home, namespace, address):
        super().__init__(name, home)
        self.namespace, self.address = namespace, address
        self.listen = f"{address}:{self.port}"

    def start(self, *args, **how):
        return super().start(*args, preexec_fn=self.namespace.enter, **how)

    def unread_bytes(self, sender):
        """What has come from `sender`, and waits in this host's kernel."""
        rows = self.namespace.run("ss", "-Htn", "state", "established", "dst", sender.address)
        return sum(int(row.split()[0]) for row in rows.splitlines())


class SmallDiskNode(Node):
    """A node whose home is on a tmpfs of `size` bytes, which the test reaches through /proc."""

    def __init__(self, name, folder, stack, size):
        self.namespace = Namespace(stack, "mount")
        self.namespace.run("mount", "-t", "tmpfs", "-o", f"size={size}", "small", folder)
        disk = Path(f"/proc/{self.namespace.pid}/root{folder}")
        super().__init__(name, disk / "home")
        self.env["MESHPOST_HOME"], self._filler = str(folder / "home"), disk / "filler"
        stack.callback(self.close)

    def start(self, *args, **how):
        return super().start(*args, preexec_fn=self.namespace.enter, **how)

    def fill_disk(self, leaving=0):
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
            filler.truncate(filler.tell() - leaving)

    def free_disk(self):
        self._filler.unlink(missing_ok=True)


class Network:
    def __init__(self, folder, stack):
        self._folder, self._stack, self.hosts = Path(folder), stack, []
        self._switch = Namespace(stack)
        self._switch.run("ip", "-batch", "-", stdin="link add name switch up type bridge\n")

    def add(self, name, config=None):
        """A running node that can reach all the others."""
        host = self.plug(name, self._folder / name)
        host.configure(config)
        return host.up()

    def plug(self, name, home):
        """A machine on the network, whose home does not exist yet."""
        number, namespace = len(self.hosts) + 1, Namespace(self._stack)
        address = f"10.0.0.{number}"
        cable = f"type veth peer name eth0 netns {namespace.pid}"
        plug = f"link add name port{number} master switch up {cable}\n"
        self._switch.run("ip", "-batch", "-", stdin=plug)
        wake = f"address add {address}/24 dev eth0\nlink set eth0 up\nlink set lo up\n"
        namespace.run("ip", "-batch", "-", stdin=wake)
        namespace.run("nft", "-f", "-", stdin=_FILTER)
        host = Host(name, home, namespace, address)
        self.hosts.append(host)
        self._stack.callback(host.close)
        return host

    def cut(self, one, other):
        """Nothing passes between these two, either way."""
        self._change("add", one, other)

    def heal(self, one, other):
        self._change("delete", one, other)

    def _change(self, verb, one, other):
        for host, unheard in ((one, other), (other, one)):
            rule = f"{verb} element ip partition unheard {{ {unheard.address} }}\n"
            host.namespace.run("nft", "-f", "-", stdin=rule)


@contextmanager
def private_network(folder):
    """Needs root. At the end, all its processes are ended, and no node may have logged a fault."""
    with ExitStack() as stack:
        network = Network(folder, stack)
        yield network
    for host in network.hosts:
        assert "Traceback (most recent call last)" not in host.log, host.log[-8000:]
