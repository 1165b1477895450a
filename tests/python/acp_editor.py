"""An editor built on the official ACP SDK, which offers files and terminals to its agent.

Usage: acp_editor.py PROMPT PROGRAM [ARGUMENT...]

It prints, as JSON, the agent's answer and the methods that reached it.
"""

import asyncio
import json
import os
import sys
from typing import Any, cast

import acp
from acp.schema import ClientCapabilities, FileSystemCapabilities, TextContentBlock

report: dict[str, Any] = {"answer": "", "reached": []}


class Editor:
    async def session_update(self, update: Any, **_: Any) -> None:
        if update.session_update == "agent_message_chunk":
            report["answer"] += update.content.text

    async def reached(self, name: str) -> Any:
        report["reached"].append(name)
        raise acp.RequestError.internal_error()

    async def request_permission(self, **_: Any) -> Any:
        return await self.reached("request_permission")

    async def read_text_file(self, **_: Any) -> Any:
        return await self.reached("read_text_file")

    async def write_text_file(self, **_: Any) -> Any:
        return await self.reached("write_text_file")

    async def create_terminal(self, **_: Any) -> Any:
        return await self.reached("create_terminal")

    async def terminal_output(self, **_: Any) -> Any:
        return await self.reached("terminal_output")

    async def wait_for_terminal_exit(self, **_: Any) -> Any:
        return await self.reached("wait_for_terminal_exit")

    async def kill_terminal(self, **_: Any) -> Any:
        return await self.reached("kill_terminal")

    async def release_terminal(self, **_: Any) -> Any:
        return await self.reached("release_terminal")


async def main() -> None:
    editor = cast(acp.Client, Editor())
    files = FileSystemCapabilities(read_text_file=True, write_text_file=True)
    offers = ClientCapabilities(fs=files, terminal=True)
    spawned = acp.spawn_agent_process(editor, *sys.argv[2:], env=os.environ)
    async with spawned as (agent, _):
        await agent.initialize(protocol_version=1, client_capabilities=offers)
        session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
        prompt: list[Any] = [TextContentBlock(type="text", text=sys.argv[1])]
        end = await agent.prompt(session_id=session.session_id, prompt=prompt)
        report["stop"] = end.stop_reason
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(main())
