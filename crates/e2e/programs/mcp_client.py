"""Lists an endpoint's tools with the official client, calls some, and prints both as JSON.

Usage: mcp_client.py URL [TOOL]... < HEADERS_AS_JSON
"""

import asyncio
import json
import sys

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def call(client: Client, tool: str) -> dict[str, object]:
    try:
        result = await client.call_tool(tool, {"city": "Oslo"})
    except MCPError as error:
        return {"refused": str(error)}
    return {"isError": result.is_error, "text": result.content[0].text}


async def main(url: str, headers: dict[str, str], *tools: str) -> None:
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http)) as client,
    ):
        listed = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
        print(json.dumps({"tools": listed, "calls": [await call(client, tool) for tool in tools]}))


asyncio.run(main(sys.argv[1], json.load(sys.stdin), *sys.argv[2:]))
