// `aegis mcp`: the four clawsec_* tools over stdio.
import { once } from "node:events";
import { readFileSync, realpathSync } from "node:fs";
import { parseArgs } from "node:util";
import { fromJsonSchema, McpServer, serveStdio } from "#mcp-sdk";
import { APPROVE_TOOL, buildApprovalPrompt, callTool, TOOLS } from "./guard-tools.js";
import { openHandle } from "./handle.js";

const CONFIRMATION_SCHEMA = {
  type: "object",
  properties: { approve: { type: "boolean", title: "Approve this change", default: false } },
  required: ["approve"],
};

/**
 * Serves until the client closes standard input.
 * @param {string[]} args
 * @returns {Promise<number>} the exit code
 */
export async function serveMcp(args) {
  const { values } = parseArgs({ args, options: { workspace: { type: "string" }, json: { type: "boolean" } } });
  const handle = openHandle({});
  const caller = { getHandle: () => handle, workspace: realpathSync(values.workspace ?? ".") };
  const { version } = JSON.parse(readFileSync(new URL("../package.json", import.meta.url), "utf8"));

  serveStdio(() => {
    const server = new McpServer({ name: "aegis", version });
    for (const tool of TOOLS) {
      const { name, title, description, inputSchema } = tool;
      server.registerTool(name, { title, description, inputSchema: fromJsonSchema(inputSchema) }, async (args, context) =>
        tool === APPROVE_TOOL ? requestApproval(args, caller, server, context.mcpReq) : (await callTool(tool, args, caller)).reply,
      );
    }
    return server;
  });
  await once(process.stdin, "end");
  return 0;
}

/**
 * Prompts through the client, which calls again with the response and the prompt's digest. The change stays pending if
 * the client does not support elicitation or the owner declines.
 * @param {unknown} args
 * @param {import("./guard-tools.js").Caller} caller
 * @param {McpServer} server
 * @param {any} request
 * @returns {Promise<any>}
 */
async function requestApproval(args, caller, server, request) {
  const response = request.inputResponses?.confirm;
  const capabilities = request.envelope?.["io.modelcontextprotocol/clientCapabilities"] ?? server.server.getClientCapabilities();
  const { elicitation } = capabilities ?? {};
  const prompt = !response && elicitation && (elicitation.form || !elicitation.url) && (await buildApprovalPrompt(args, caller));
  if (prompt) {
    const params = { mode: "form", message: `${prompt.title}\n${prompt.description}`, requestedSchema: CONFIRMATION_SCHEMA };
    const inputRequests = { confirm: { method: "elicitation/create", params } };
    return { resultType: "input_required", inputRequests, requestState: prompt.digest };
  }
  const isAccepted = response?.action === "accept" && response.content?.approve === true;
  return (await callTool(APPROVE_TOOL, args, caller, isAccepted ? request.requestState() : undefined)).reply;
}
