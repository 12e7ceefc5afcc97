"""An ACP agent that does as its prompt says, for what no real one does on demand.

A prompt is a JSON list of steps. Its one argument says how it behaves before the prompt.
"""

import json
import os
import sys
import time
from pathlib import Path

MODE = sys.argv[1] if sys.argv[1:] else "plain"
ONCE = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")]
OPTIONS = [{"optionId": "always", "name": "Always", "kind": "allow_always"}, *ONCE]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    params = {"sessionId": "one", "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def hear():
    line = sys.stdin.readline() or sys.exit()
    with Path("heard.jsonl").open("a") as heard:
        heard.write(line)
    return json.loads(line)


def turn(steps):
    for step in steps:
        match step:
            case {"say": text}:
                say(text)
            case {"print": text}:
                print(text, flush=True)
            case {"ask": call}:
                params = {"sessionId": "one", "toolCall": call, "options": OPTIONS}
                send(id="asking", method="session/request_permission", params=params)
            case "tell the answer":
                say(json.dumps(hear()["result"]["outcome"]))
            case {"until": path}:
                while not Path(path).exists():
                    time.sleep(0.02)
            case "wait for a cancel":
                while hear().get("method") != "session/cancel":
                    pass
                return "cancelled"
            case "hang":
                time.sleep(3600)
            case "die":
                print("Out of luck.", file=sys.stderr, flush=True)
                os._exit(7)
            case {"stop": reason}:
                return reason
    return "end_turn"


def serve():
    is_logged_in = MODE != "log-in"
    while request := hear():
        answer = {"result": {}}
        match request.get("method"):
            case "initialize" if MODE == "mute":
                continue
            case "initialize":
                ways = [{"id": "api-key", "name": "A key"}]
                answer = {"result": {"protocolVersion": 1, "authMethods": ways}}
            case "authenticate":
                is_logged_in = True
            case "session/new" if not is_logged_in:
                answer = {"error": {"code": -32000, "message": "Authentication required"}}
            case "session/new":
                answer = {"result": {"sessionId": "one"}}
            case "session/prompt":
                steps = json.loads(request["params"]["prompt"][0]["text"])
                answer = {"result": {"stopReason": turn(steps)}}
        send(id=request["id"], **answer)


if __name__ == "__main__":
    serve()
