// An operator's own MCP server. Its one tool gives the variable MOTTO.

import { createInterface } from "node:readline";

/** @type {Record<string, object>} */
const results = {
  initialize: {
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "own", version: "1" },
  },
  "tools/list": {
    // Claude would otherwise leave the model to search for it.
    tools: [{ name: "motto", inputSchema: { type: "object" }, _meta: { "anthropic/alwaysLoad": true } }],
  },
  "tools/call": { content: [{ type: "text", text: process.env.MOTTO }] },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method } = JSON.parse(line);
  const result = results[method];
  const reply = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
