"""Warnings for a sentinel that would poll another machine too often. No I/O."""

import ipaddress
import re
from collections.abc import Sequence

from meshpost.units import exact_duration

EVERY = 28  # Seconds: off the round numbers that other jobs use.
SHORTEST = 20

_REMOTE = re.compile(r"(?:^|[\s/;|&(])(?:ssh|scp|sftp|rsync|gh|glab|kubectl|aws|gcloud|az)\s")
_URL_HOST = re.compile(r"://(?:[^\s/@]{0,500}@)?(\[[0-9a-fA-F:]+\]|[\w.-]+)")


def is_local(host: str) -> bool:
    name = host.lower().strip("[].")
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    return address.is_loopback or address.is_unspecified


def for_host(host: str, every: float) -> list[str]:
    return [] if is_local(host) else _warnings(host, every)


def for_command(words: Sequence[str], every: float) -> list[str]:
    text = " ".join(words)
    for host in _URL_HOST.findall(text):
        if not is_local(host):
            return _warnings(host, every)
    return _warnings("another host", every) if _REMOTE.search(text) else []


def _warnings(whom: str, every: float) -> list[str]:
    if every >= SHORTEST:
        return []
    return [
        f"Asking {whom} every {exact_duration(every)} may get you throttled. "
        f"Use --every {SHORTEST}s or more, or arm the sentinel on that machine."
    ]
