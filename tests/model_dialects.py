"""One answer of the scripted model in each API's words: whole, and as a stream of events.

A part of an answer is text, or a tool call as (id, name, arguments). `why` says why the answer
stopped early, if it did: CUT or REFUSED.
"""

import json

INPUT_TOKENS, OUTPUT_TOKENS = 100, 10  # What every answer claims to have used.
CUT, REFUSED = "cut", "refused"


def messages(key, model, parts, why=None):
    blocks, events = [], []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            block, empty = {"type": "text", "text": part}, {"text": ""}
            delta = {"type": "text_delta", "text": part}
        else:
            block = {
                "type": "tool_use",
                "id": f"toolu_{part[0]}",
                "name": part[1],
                "input": part[2],
            }
            empty = {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(part[2])}
        blocks.append(block)
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    calls = any(block["type"] == "tool_use" for block in blocks)
    reasons = {CUT: "max_tokens", REFUSED: "refusal", None: "tool_use" if calls else "end_turn"}
    end = {"stop_reason": reasons[why], "stop_sequence": None}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    head = {"id": f"msg_{key}", "type": "message", "role": "assistant", "model": model}
    start = {**head, **dict.fromkeys(end), "content": [], "usage": usage | {"output_tokens": 0}}
    return {**head, **end, "content": blocks, "usage": usage}, [
        {"type": "message_start", "message": start},
        *events,
        {"type": "message_delta", "delta": end, "usage": {"output_tokens": OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def responses(key, model, parts, why=None):
    items, events = [], []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            item = {"type": "message", "id": f"msg_{key}{index}", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": part, "annotations": []}]
            empty = {"content": []}
            delta = {"type": "response.output_text.delta", "content_index": 0, "delta": part}
        else:
            namespace, _, name = part[1].rpartition(".")
            item = {"type": "function_call", "id": f"fc_{part[0]}", "call_id": f"call_{part[0]}"}
            item |= {"name": name, "arguments": json.dumps(part[2])}
            item |= {"namespace": namespace} if namespace else {}
            empty = {"arguments": ""}
            delta = {"type": "response.function_call_arguments.delta", "delta": item["arguments"]}
        items.append(item | {"status": "completed"})
        events += [
            {"type": "response.output_item.added", "output_index": index, "item": item | empty},
            {**delta, "output_index": index, "item_id": item["id"]},
            {"type": "response.output_item.done", "output_index": index, "item": items[-1]},
        ]
    usage = {
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    head = {"id": f"resp_{key}", "object": "response", "created_at": 1, "model": model}
    whole = {**head, "status": "completed", "output": items, "usage": usage}
    if why:
        reason = {CUT: "max_output_tokens", REFUSED: "content_filter"}[why]
        whole |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
    events = [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        *events,
        {"type": f"response.{whole['status']}", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def chat(key, model, parts, why=None):
    text = "".join(part for part in parts if isinstance(part, str))
    calls = [
        {
            "index": index,
            "id": f"call_{call}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for index, (call, name, arguments) in enumerate(p for p in parts if not isinstance(p, str))
    ]
    message = {"role": "assistant", "content": text or None}
    message |= {"tool_calls": calls} if calls else {}
    reasons = {CUT: "length", REFUSED: "content_filter", None: "tool_calls" if calls else "stop"}
    end = {"index": 0, "finish_reason": reasons[why]}
    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    head = {"id": f"chatcmpl-{key}", "object": "chat.completion", "created": 1, "model": model}
    chunk = head | {"object": "chat.completion.chunk"}
    return {**head, "choices": [{**end, "message": message}], "usage": usage}, [
        {**chunk, "choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {**chunk, "choices": [{**end, "delta": {}}]},
        {**chunk, "choices": [], "usage": usage},
        "[DONE]",
    ]


DIALECTS = {"/v1/messages": messages, "/v1/responses": responses, "/v1/chat/completions": chat}
