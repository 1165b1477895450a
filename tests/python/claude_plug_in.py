"""Drives Claude Code on pipes through its SDK, as its plug-ins do, and prints the answer.

Usage: claude_plug_in.py PROGRAM
"""

import asyncio
import sys

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, query


async def main() -> None:
    options = ClaudeAgentOptions(cli_path=sys.argv[1])
    async for message in query(prompt="go", options=options):
        if isinstance(message, ResultMessage):
            print(message.result)


if __name__ == "__main__":
    asyncio.run(main())
