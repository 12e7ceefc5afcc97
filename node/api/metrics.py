"""The operation that gives a node's figures to Prometheus."""

from node.api.call import Call, Json, operation


@operation("metrics", operator=True)
async def metrics(call: Call) -> Json:
    from node.upkeep.metrics import exposition  # An idle node does without prometheus-client.

    return {"text": exposition(call.node)}
