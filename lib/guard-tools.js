// The four clawsec_* tools, as both the plugin and the MCP server offer them.
import { getAddon } from "./addon.js";

/**
 * @typedef {import("./handle.js").Handle} Handle
 * @typedef {{ getHandle: () => Handle, workspace: string }} Caller
 * @typedef {object} Tool
 * @property {string} name
 * @property {(handle: Handle, caller: import("./native.js").GuardCaller, args: unknown) => Promise<{ success: boolean }>} execute
 * @property {string} title
 * @property {string} description
 * @property {any} inputSchema
 */

const AGENT_IDENTITY = /** @type {const} */ ({ authority: "agent", actor: "agent" });
const PATH_SCHEMA = { type: "string", description: "The file: absolute, or from the workspace." };

/** @type {Tool} */
export const APPROVE_TOOL = {
  name: "clawsec_approve_change",
  execute: (...args) => getAddon().approveChange(...args),
  title: "Ask to approve a change",
  description: "Ask the owner to approve an intended change to a guarded file. It counts only once they have agreed.",
  inputSchema: {
    type: "object",
    properties: { path: PATH_SCHEMA, note: { type: "string", description: "Why the file changed, for the log." } },
    required: ["path"],
  },
};

/** @type {Tool[]} */
export const TOOLS = [
  {
    name: "clawsec_check_integrity",
    execute: (...args) => getAddon().checkIntegrity(...args),
    title: "Check guarded files",
    description: "Compare the guarded files with their approved versions, and restore the critical ones that changed.",
    inputSchema: {
      type: "object",
      properties: {
        mode: { type: "string", enum: ["check", "status"], description: "status only lists the baselines. Default: check." },
        autoRestore: { type: "boolean", description: "false reports changes and leaves the files alone. Default: true." },
      },
    },
  },
  APPROVE_TOOL,
  {
    name: "clawsec_integrity_status",
    execute: (...args) => getAddon().getIntegrityStatus(...args),
    title: "List baselines",
    description: "List the baseline of every guarded file, or of one, without looking for changes.",
    inputSchema: { type: "object", properties: { path: PATH_SCHEMA } },
  },
  {
    name: "clawsec_verify_audit",
    execute: (...args) => getAddon().verifyAudit(...args),
    title: "Verify the audit log",
    description: "Verify the signed audit log and the approved snapshots.",
    inputSchema: { type: "object", properties: {} },
  },
];

/**
 * Runs a tool for an agent. A failure is returned as a result, never thrown.
 * @param {Tool} tool
 * @param {any} args
 * @param {Caller} caller
 * @param {string} [digest] the digest of the change that the owner has just accepted in a prompt
 */
export async function callTool(tool, args, { getHandle, workspace }, digest) {
  let result;
  try {
    result = await tool.execute(getHandle(), digest ? { workspace, authority: "prompt", actor: "owner", digest } : { workspace, ...AGENT_IDENTITY }, args ?? {});
  } catch (error) {
    result = { success: false, error: /** @type {Error} */ (error).message, ...(tool === APPROVE_TOOL && { path: args?.path }) };
  }
  const content = [{ type: /** @type {const} */ ("text"), text: JSON.stringify(result, null, 2) }];
  return { result, reply: { content, isError: !result.success } };
}

/**
 * Resolves to the prompt for an approval, or to null if none is needed or possible. The tool then reports the reason.
 * @param {unknown} args
 * @param {Caller} caller
 */
export async function buildApprovalPrompt(args, { getHandle, workspace }) {
  try {
    return await getAddon().buildApprovalPrompt(getHandle(), { workspace, ...AGENT_IDENTITY }, args ?? {});
  } catch {
    return null;
  }
}
