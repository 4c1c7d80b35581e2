// The four clawsec_* tools. An approval goes through the host's prompt.
import { APPROVE_TOOL, buildApprovalPrompt, callTool, TOOLS } from "../../lib/guard-tools.js";
import { getProcessGlobal } from "../context.js";

const PROMPT_TIMEOUT_MS = 600_000;

/** @param {import("../context.js").Context} context */
export function registerTools({ api, getHandle }) {
  /** The digest that a person approved, by agent and path, until the tool uses it. @type {Map<string, string>} */
  const grants = getProcessGlobal("guard-grants", () => new Map());
  const toGrantKey = (/** @type {any} */ hookContext, /** @type {any} */ args) => JSON.stringify([hookContext.agentId, args?.path]);
  const toCaller = (/** @type {any} */ hookContext) => ({
    getHandle,
    workspace: api.runtime.agent.resolveAgentWorkspaceDir(api.config, hookContext.agentId ?? "main"),
  });

  for (const tool of TOOLS) {
    const createTool = (/** @type {any} */ hookContext) => ({
      name: tool.name,
      label: tool.title,
      description: tool.description,
      parameters: tool.inputSchema,
      async execute(/** @type {string} */ _id, /** @type {object} */ args) {
        const digest = tool === APPROVE_TOOL ? grants.get(toGrantKey(hookContext, args)) : undefined;
        if (digest) grants.delete(toGrantKey(hookContext, args));
        const { result, reply } = await callTool(tool, args, toCaller(hookContext), digest);
        return { ...reply, details: result };
      },
    });
    api.registerTool(createTool, { name: tool.name });
  }

  const requestApproval = async (/** @type {any} */ event, /** @type {any} */ hookContext) => {
    if (event.toolName !== APPROVE_TOOL.name) return undefined;
    const prompt = await buildApprovalPrompt(event.params, toCaller(hookContext));
    if (!prompt) return undefined;
    const { title, description, digest } = prompt;
    const onResolution = (/** @type {string} */ decision) => {
      if (decision === "allow-once") grants.set(toGrantKey(hookContext, event.params), digest);
    };
    const allowedDecisions = ["allow-once", "deny"];
    return { requireApproval: { title, description, allowedDecisions, timeoutMs: PROMPT_TIMEOUT_MS, onResolution } };
  };
  api.on("before_tool_call", requestApproval, { matcher: [APPROVE_TOOL.name] });
}
