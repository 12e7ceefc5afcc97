"""1 GiB to another node beside scp and sync, and a P0 that is sent meanwhile."""

import getpass
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

from meshpost import Client
from meshpost.units import GIB
from tests.benchmarks.bench import Figure, deliveries, nodes, percentile, timed
from tests.files.samples import sha256, write_large
from tests.system.harness import eventually, reserve_port

RUNS = 3
AGENTS = {"agents": {"sink": {}, "files": {}}}


@contextmanager
def sshd(folder):
    """A real one on loopback, with its usual ciphers. Yields the start of an scp command."""
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    port, claim = reserve_port()
    settings = [f"ListenAddress=127.0.0.1:{port}", f"HostKey={folder}/host", "PidFile=none"]
    settings += [f"AuthorizedKeysFile={folder}/user.pub", "StrictModes=no", "LogLevel=ERROR"]
    settings += ["Subsystem=sftp internal-sftp"]
    program = shutil.which("sshd") or "/usr/sbin/sshd"
    server = subprocess.Popen([program, "-Def", "/dev/null", *(f"-o{each}" for each in settings)])
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    scp = ["scp", "-qBF", "/dev/null", "-P", str(port), "-i", folder / "user"]
    scp += [f"-oUserKnownHostsFile={folder}/known"]
    try:
        probe = [*scp, folder / "known", f"{getpass.getuser()}@127.0.0.1:{folder}/probe"]
        eventually(lambda: subprocess.run(probe, capture_output=True).returncode == 0)
        yield scp
    finally:
        server.terminate()
        server.wait()
        claim.close()


def by_scp(scp, path):
    copy = path.with_name("copy")

    def run():
        subprocess.run([*scp, path, f"{getpass.getuser()}@127.0.0.1:{copy}"], check=True)
        os.sync()

    os.sync()
    seconds = timed(run)
    copy.unlink()
    return seconds


def by_mail(alpha, beta, path, digest):
    """From the call that sends, which copies the file first, until the receiver has its path."""
    taken = []

    def run():
        source.call("send", to="files@beta", body="", attach=[str(path)], wait=0)
        taken.extend(sink.call("receive", wait=600)["messages"])

    with Client(home=alpha.home) as source, Client(agent="files", home=beta.home) as sink:
        os.sync()
        seconds = timed(run)
    assert sha256(taken[0]["attachments"][0]["path"]) == digest
    return seconds


def urgent_mail(alpha, beta, path):
    """The latency of P0s: before the file is sent, and from then until it has arrived."""
    with deliveries(alpha, beta, "P0") as deliver, Client(home=alpha.home) as source:
        quiet, busy = [deliver() for _ in range(200)], []
        arguments = {"to": "files@beta", "body": "", "attach": [str(path)], "wait": 600}
        sending = threading.Thread(target=lambda: source.call("send", **arguments))
        os.sync()
        sending.start()
        while sending.is_alive():
            busy.append(deliver())
    return quiet, busy


def measure():
    config = AGENTS | {"policy": [{"action": "accept", "maxPriority": "P0"}]}
    ours, theirs, peaks = [], [], []
    with tempfile.TemporaryDirectory(prefix="meshpost-bench-") as name, sshd(Path(name)) as scp:
        digest = write_large(path := Path(name, "large"), GIB)
        for _ in range(RUNS):  # New nodes each time, or they would skip the blob.
            theirs.append(by_scp(scp, path))
            with nodes(alpha={}, beta=config) as (alpha, beta):
                ours.append(by_mail(alpha, beta, path, digest))
                peaks += [alpha.peak_memory, beta.peak_memory]
        with nodes(alpha={}, beta=config) as (alpha, beta):
            quiet, busy = urgent_mail(alpha, beta, path)
    seconds, rival, median = statistics.median(ours), statistics.median(theirs), statistics.median
    yield Figure("1 GiB, from send to receive", seconds, "s")
    yield Figure("  by scp, and then sync", rival, "s")
    yield Figure("  against that", seconds / rival, "times", at_most=2.5)
    yield Figure("  peak memory of either node", max(peaks), "MiB", at_most=120)
    yield Figure("A P0 on a quiet link, median", median(quiet) * 1000, "ms")
    yield Figure(f"  during the transfer, median of {len(busy)}", median(busy) * 1000, "ms")
    yield Figure("  against that", median(busy) / median(quiet), "times", at_most=5)
    yield Figure("  95th percentile during the transfer", percentile(busy, 95) * 1000, "ms")
    yield Figure("  slowest during the transfer", max(busy) * 1000, "ms")
