"""Runs an agent's real program with no network, against a stand-in for its model.

Usage: offline_client.py REPORT CALLS PROGRAM [ARGUMENT...]

The program gets a network namespace whose only server is the stand-in, on port 8765. That
speaks enough of Anthropic's and OpenAI's APIs to make the tool calls in CALLS, a JSON list of
[name, arguments]. REPORT gets the names of the tools that the program offered, and the results
that it gave back, and its requests with their keys. If STAND_IN_CERTIFICATE names a PEM file
with a certificate and its key, the stand-in also speaks TLS on port 443.

A subagent of Claude Code makes the calls that follow the word CALLS in its prompt. In a call,
{plan} stands for the plan file that Claude Code has named.
"""

import ctypes
import fcntl
import json
import os
import re
import socket
import ssl
import struct
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

CLONE_NEWUSER = 0x10000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1
REPLY = os.environ.get("STAND_IN_REPLY", "done")

Json = dict[str, Any]

calls: list[tuple[str, Any]] = []
report: Json = {"tools": [], "results": [], "keys": [], "requests": []}


def leave_the_network() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    user, group = os.getuid(), os.getgid()
    if libc.unshare(CLONE_NEWNET) != 0:
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def names(tools: list[Json]) -> list[str]:
    found = []
    for tool in tools:
        name = str(tool.get("name", tool.get("type")))
        found += [f"{name}.{inner}" for inner in names(tool.get("tools", []))] or [name]
    return found


def next_call(tools: list[Json], results: list[Any]) -> tuple[str, Any] | None:
    """A request without tools is a side errand, such as naming the session."""
    if not tools:
        return None
    report.update(tools=names(tools), results=results)
    return calls[len(results)] if len(results) < len(calls) else None


def claudes_call(request: Json, results: list[Any]) -> Any:
    first = request["messages"][0]["content"]
    texts = [first] if isinstance(first, str) else [it.get("text", "") for it in first]
    if own := re.search(r"CALLS (\[.*\])", "\n".join(texts)):
        report["subagent_results"] = results
        return next(iter(json.loads(own[1])[len(results) :]), None)
    call = next_call(request.get("tools", []), results)
    plan = re.search(r"/[\w/.-]*/plans/[\w-]+\.md", json.dumps(request["messages"]))
    return json.loads(json.dumps(call).replace("{plan}", plan[0])) if plan else call


def anthropic(request: Json) -> list[Json]:
    contents = [message["content"] for message in request["messages"]]
    blocks = [
        block for content in contents if isinstance(content, list) for block in content
    ]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    block: Json = {"type": "text", "text": ""}
    delta: Json = {"type": "text_delta", "text": REPLY}
    if call := claudes_call(request, results):
        block = {
            "type": "tool_use",
            "id": f"call_{len(report['requests'])}",
            "name": call[0],
            "input": {},
        }
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {
        "id": f"m{len(results)}",
        "role": "assistant",
        "content": [],
        "usage": usage,
    }
    stop = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"model": request["model"]}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(request: Json) -> list[Json]:
    results = [item["output"] for item in request["input"] if "output" in item]
    text = [{"type": "output_text", "text": REPLY}]
    item: Json = {"type": "message", "role": "assistant", "content": text}
    tools = [
        tool for part in [request, *request["input"]] for tool in part.get("tools", [])
    ]
    if call := next_call(tools, results):
        namespace, _, name = call[0].rpartition(".")
        item = {"call_id": f"call_{len(results)}", "name": name}
        if isinstance(call[1], str):
            item |= {"type": "custom_tool_call", "input": call[1]}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(call[1])}
        if namespace:
            item["namespace"] = namespace
    return [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{len(results)}"}},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        speak = {"/v1/messages": anthropic, "/v1/responses": openai}.get(
            self.path.split("?")[0]
        )
        if speak is None:
            self.send_error(404)
            return
        key = self.headers.get("x-api-key") or self.headers.get("Authorization")
        report["keys"].append(key)
        report["requests"].append(body.decode())
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in speak(json.loads(body)):
            self.wfile.write(
                f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            )


def main(model: type[Model] = Model) -> int:
    leave_the_network()
    calls.extend(json.loads(sys.argv[2]))
    servers = [ThreadingHTTPServer(("127.0.0.1", 8765), model)]
    if certificate := os.environ.get("STAND_IN_CERTIFICATE"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        secure = ThreadingHTTPServer(("127.0.0.1", 443), model)
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        servers.append(secure)
    for server in servers:
        threading.Thread(target=server.serve_forever, daemon=True).start()
    status = subprocess.call(sys.argv[3:])
    Path(sys.argv[1]).write_text(json.dumps(report))
    return status


if __name__ == "__main__":
    sys.exit(main())
