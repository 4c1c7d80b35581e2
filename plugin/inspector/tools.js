// The tools with which one agent checks what another did.
import { getAddon } from "../../lib/addon.js";
import { TranscriptStore } from "./store.js";

const MAX_LINEAGE_LENGTH = 16;

const SCOPE_PROPERTIES = {
  session: { type: "string", description: "Key of the conversation, such as agent:main:main. Default: your own." },
  run: { type: "string", description: 'A run id, "all" for the whole conversation, or "latest" (the default).' },
};

const TOOLS = [
  {
    name: "aegis_check_claim",
    label: "Check a claim",
    description:
      "Checks against the signed log whether a run, or its subagents, really ran a command successfully, wrote a file " +
      "or called a tool. Give one of command, file and tool. Answers confirmed, contradicted or no_record, citing entries.",
    properties: {
      command: { type: "string", description: "One command that is claimed to have succeeded, such as: npm test" },
      file: { type: "string", description: "A file that is claimed to have been written, relative to the workspace." },
      tool: { type: "string", description: "A tool that is claimed to have been called with success." },
      containing: { type: "string", description: "With tool: text that its arguments must contain." },
      ...SCOPE_PROPERTIES,
    },
    toQuery: (/** @type {any} */ { command, file, tool, containing }) => ({ claim: { command, file, tool, containing } }),
  },
  {
    name: "aegis_audit_trail",
    label: "Audit trail",
    description: "Lists the signed tool calls of a run and its subagents, with the outcome of each and whether its transcript is intact.",
    properties: {
      ...SCOPE_PROPERTIES,
      limit: { type: "integer", minimum: 1, maximum: 200, description: "How many of the latest calls to list. Default: 30." },
    },
    toQuery: (/** @type {any} */ { limit }) => ({ limit }),
  },
];

/**
 * @param {import("../context.js").Context} context
 * @param {TranscriptStore} store
 * @param {import("./follower.js").Follower} follower
 */
export function registerTools(context, store, follower) {
  const { api } = context;

  /**
   * The addon decides who may ask and which transcripts it needs; each iteration adds those.
   * @param {{ agentId?: string, sessionKey?: string }} caller
   * @param {any} params
   * @param {Pick<import("../../lib/native.js").Question, "claim" | "limit">} query
   */
  async function executeQuery({ agentId, sessionKey }, params, query) {
    const key = params.session?.trim() ? TranscriptStore.normalizeKey(params.session, agentId) : sessionKey;
    if (!key) throw new Error("parameter `session` is required, because the caller has no session key");
    const lineage = [key];
    const target = store.findConversation(key, agentId);
    for (let parent = target?.spawnedBy; parent && lineage.length < MAX_LINEAGE_LENGTH; parent = store.findConversation(parent)?.spawnedBy) {
      lineage.push(parent);
    }
    const recentRuns = target ? await follower.signPendingMessages(target) : [];
    /** @type {import("../../lib/native.js").Question} */
    const request = { callerAgentId: agentId, callerSessionKey: sessionKey, lineage, run: params.run, recentRuns, conversations: [], ...query };
    /** @type {Buffer[][]} */
    const transcripts = [];
    for (;;) {
      const result = await getAddon().answerQuestion(context.getHandle(), request, transcripts);
      if (!Array.isArray(result)) return result;
      for (const { key: requestedKey, cursor } of result) {
        const conversation = requestedKey === key ? target : store.findConversation(requestedKey);
        if (conversation && conversation !== target) await follower.signPendingMessages(conversation);
        const workspace = conversation && api.runtime.agent.resolveAgentWorkspaceDir(api.config, conversation.agentId);
        request.conversations.push({ sessionKey: requestedKey, sessionId: conversation?.sessionId, workspace, cwd: conversation?.cwd });
        transcripts.push(conversation ? await store.readTranscript(conversation, cursor) : []);
      }
    }
  }

  for (const { properties, toQuery, ...tool } of TOOLS) {
    const createTool = (/** @type {any} */ caller) => ({
      ...tool,
      parameters: { type: "object", additionalProperties: false, properties },
      async execute(/** @type {string} */ _id, /** @type {any} */ params) {
        const { text, details } = await executeQuery(caller, params ?? {}, toQuery(params ?? {}));
        return { content: [{ type: "text", text }], details };
      },
    });
    api.registerTool(createTool, { name: tool.name });
  }
}
