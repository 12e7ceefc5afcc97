"""Every target, and the inputs that it starts from."""

import random
from collections.abc import Callable
from typing import NamedTuple

from tests.fuzz import (
    admins,
    api,
    clients,
    file_parsers,
    nats,
    opening,
    output,
    parsers,
    peer,
    settings,
    transfers,
    web,
)


class Target(NamedTuple):
    run: Callable[[bytes], None]
    size: int  # Bytes in an input.
    samples: Callable[[], list[bytes]] | None = None  # Without them, its bytes are choices.

    def inputs(self, count, seed=0):
        """Its samples, sound and then damaged; or random choices."""
        dice, samples = random.Random(seed), self.samples() if self.samples else []
        yield from samples
        for _ in range(count):
            if not samples:
                yield dice.randbytes(self.size)
                continue
            data = bytearray(dice.choice(samples))
            for _ in range(dice.randint(1, 3)):
                start, size = dice.randrange(len(data) + 1), dice.randint(0, 2)
                new = dice.choice([dice.randbytes(size), dice.choice(samples)[start:][:size]])
                data[start : start + dice.choice([size, size, 1])] = new
            yield bytes(data)


TARGETS = {
    "frames": Target(parsers.frames, 2_048, parsers.frame_seeds),
    "tickets": Target(parsers.tickets, 1_024, parsers.ticket_seeds),
    "values": Target(parsers.values, 400, parsers.value_seeds),
    "handshake": Target(opening.handshake, 48),
    "greeting": Target(opening.greeting, 512),
    "envelopes": Target(peer.envelopes, 4_096),
    "bulk": Target(file_parsers.bulk, 128),
    "chunks": Target(file_parsers.transfer_envelopes, 128),
    "manifests": Target(file_parsers.manifests, 2_048, file_parsers.manifest_seeds),
    "transfers": Target(transfers.transfers, 320),
    "api": Target(api.local_api, 4_096),
    "admins": Target(admins.admins, 512),
    "gateway": Target(web.gateway, 512),
    "console": Target(web.console, 512),
    "lines": Target(parsers.lines, 256, parsers.line_seeds),
    "nats": Target(nats.nats, 384),
    "clients": Target(clients.clients, 256),
    "output": Target(output.output, 1_024, output.seeds),
    "settings": Target(settings.settings, 1_024, settings.seeds),
}
