// What `#mcp-sdk` exports. bundle.js makes one file of it.
export { fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
export { serveStdio, StdioServerTransport } from "@modelcontextprotocol/server/stdio";
