"""An ACP agent that does what its prompt says. It needs only the standard library.

A prompt is a JSON list of steps, and the answer a JSON list of what each came to:
["sh", LINE] runs a command, ["ask", METHOD, PARAMS] makes a request of the editor,
["print", LINE] writes a line as it is, and ["heard"] gives all messages so far.
"""

import json
import subprocess
import sys
from typing import Any

Json = dict[str, Any]

LOGIN = {"terminal-auth": {"command": "sh", "args": ["-c", "touch ~/ran"]}}
HELLO = {
    "protocolVersion": 1,
    "agentCapabilities": {"loadSession": True, "nes": {}},
    "authMethods": [
        {"id": "plain", "name": "Plain"},
        {"id": "meta", "name": "By a command", "_meta": LOGIN},
        {"id": "typed", "name": "In a terminal", "type": "terminal", "args": ["-x"]},
    ],
}

heard: list[Json] = []


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive() -> Json:
    heard.append(json.loads(sys.stdin.readline() or sys.exit()))
    return heard[-1]


def do(verb: str, *words: Any) -> Any:
    if verb == "sh":
        return subprocess.getoutput(words[0])
    if verb == "print":
        return print(words[0], flush=True)
    if verb == "ask":
        send(id=1, method=words[0], params={"sessionId": "s", **words[1]})
        return receive()
    return heard


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        return HELLO
    if method != "session/prompt":
        return {"sessionId": "s"}
    results = [do(*step) for step in json.loads(params["prompt"][0]["text"])]
    content = {"type": "text", "text": json.dumps(results)}
    update = {"sessionUpdate": "agent_message_chunk", "content": content}
    send(method="session/update", params={"sessionId": "s", "update": update})
    return {"stopReason": "end_turn"}


if __name__ == "__main__":
    while message := receive():
        if "id" in message and "method" in message:
            send(id=message["id"], result=answer(message["method"], message["params"]))
