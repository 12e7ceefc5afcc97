"""The limits that an operator can change under `limits:` in node.yaml, with their defaults."""

from typing import Annotated, NamedTuple

from meshpost.units import DAY, GIB, MIB

# The tag tells the configuration reader how a person may write the value.
Bytes = Annotated[int, "size"]
Seconds = Annotated[float, "duration"]

# The most that `body` can be raised to: a frame has room for one such body and its heading.
BODY_CEILING = 8 * MIB


class Limits(NamedTuple):
    body: Bytes = MIB
    files: int = 10_000
    files_size: Bytes = 16 * GIB
    lifetime: Seconds = 7 * DAY
    retention: Seconds = 30 * DAY
    held_per_peer: int = 10_000
    held_bytes_per_peer: Bytes = GIB
    refused_per_peer: int = 100_000
    unread_per_agent: int = 100_000
    unread_bytes_per_agent: Bytes = GIB
    queued_per_peer: int = 1_000_000
    queued_bytes_per_peer: Bytes = 4 * GIB
    relayed_per_pair: int = 10_000
    relayed_bytes_per_pair: Bytes = 256 * MIB
    relayed_files_per_pair: Bytes = 4 * GIB
    free_disk: Bytes = 64 * MIB
    chain: int = 100
    activations: int = 8
    sentinels: int = 10_000
    waiting_tasks: int = 10_000
    jobs: int = 1_000
    timers: int = 10_000
    runner_log: Bytes = 10 * MIB
    lease: Seconds = 300
    busy: Seconds = 600
    sessions: int = 100
    resume: Seconds = DAY
