"""Operations on the node itself."""

import logging
import os
from importlib.metadata import version

import trio

from mesh.carriers.nats.broker import Broker, broker_behind
from mesh.delivery import outbox
from node.api.call import Call, Json, operation
from node.api.toolpacks import load_afresh
from node.config.load import load_node
from node.config.settings import NodeSettings
from node.mail import mailbox

FAREWELL = 0.05  # Seconds for the answer to `down` to leave.

log = logging.getLogger(__name__)
_VERSION = version("meshpost")


@operation("status")
async def status(call: Call) -> Json:
    node, listen = call.node, call.host.listen
    broker = broker_behind(node.machine.connect)
    return {
        "node": node.name,
        "key": node.card.key.hex(),
        "pid": os.getpid(),
        "listen": str(listen) if listen else None,
        "addresses": [str(address) for address in node.card.addresses],
        "nats": _shown(broker) if broker else None,
        "version": _VERSION,
        "counts": {
            "queued": outbox.backlog(call.db)[0],
            "held": mailbox.total(call.db, mailbox.HELD),
            "unread": mailbox.total(call.db, mailbox.UNREAD),
        },
    }


@operation("reload", operator=True)
async def reload(call: Call) -> Json:
    config = await trio.to_thread.run_sync(load_node, call.host.home.config)
    await call.node.configure(config)
    await call.run(lambda tx: tx.log("node.reloaded"))
    log.info("reloaded node.yaml")
    started = call.host.settings.model_copy(update={"name": call.node.name})
    wanted = config.node.model_copy(update={"name": config.node.name or call.node.name})
    changed = [k for k in NodeSettings.model_fields if getattr(started, k) != getattr(wanted, k)]
    return {"needsRestart": [f"node.{key}" for key in changed]} | await load_afresh(call, None)


@operation("down", operator=True)
async def down(call: Call) -> Json:
    call.host.stop(FAREWELL)
    return {"pid": os.getpid()}


def _shown(broker: Broker) -> Json:
    return {
        "connected": broker.server is not None,
        "server": broker.server,
        "name": broker.terms.name,
        "error": broker.error,
    }
