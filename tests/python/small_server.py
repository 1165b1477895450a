"""A small MCP server, and a client that starts a server as its entry says.

Usage: small_server.py                  serve on stdin and stdout
       small_server.py ENTRY CALLS      start the JSON ENTRY, and print the results of CALLS
"""

import asyncio
import json
import os
import subprocess
import sys
import urllib.request

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.server.mcpserver import MCPServer

server = MCPServer("small")


@server.tool(structured_output=False)
def fetch(url: str) -> str:
    """Calls an API with the server's key."""
    headers = {"Authorization": f"Bearer {os.environ['API_TOKEN']}"}
    request = urllib.request.Request(url, None, headers)
    try:
        with urllib.request.urlopen(request) as reply:
            return str(reply.read().decode())
    except OSError as error:
        return f"failed: {error}"


@server.tool(structured_output=False)
def shell(line: str) -> str:
    """Shows what the server can see and do."""
    return subprocess.getoutput(f"exec </dev/null; {line}")


async def use(entry: str, calls: str) -> None:
    async with (
        stdio_client(StdioServerParameters(**json.loads(entry))) as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        results = [await session.call_tool(*call) for call in json.loads(calls)]
    print(json.dumps([it.model_dump()["content"][0]["text"] for it in results]))


if __name__ == "__main__":
    if sys.argv[1:]:
        asyncio.run(use(*sys.argv[1:]))
    else:
        server.run()
