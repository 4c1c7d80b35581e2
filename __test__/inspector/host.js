// The plugin's signer and Inspector on a fake host, whose transcripts are arrays that a test can edit.
import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { registerCli } from "../../plugin/cli.js";
import { createContext } from "../../plugin/context.js";
import { registerInspector } from "../../plugin/inspector/register.js";
import { TranscriptStore } from "../../plugin/inspector/store.js";
import { registerSigner } from "../../plugin/signer.js";

export const createTextResult = (text, details) => ({ content: [{ type: "text", text }], details });

export const createExecCall = (command, exitCode = 0, output = "output") => ({
  tool: "exec",
  args: { command },
  result: createTextResult(output, { status: "completed", exitCode, exitReason: "exit" }),
});

export const createWriteCall = (path) => ({ tool: "write", args: { path, content: "words" }, result: createTextResult("wrote", { changed: true }) });

export const createSpawnCall = (childSessionKey) => ({
  tool: "sessions_spawn",
  args: { task: "help" },
  result: createTextResult("accepted", { status: "accepted", childSessionKey }),
});

/** `settings` is the plugin's configuration. */
export function createFakeHost(sandbox, settings = {}) {
  const sessions = new Map();
  const warnings = [];
  let hooks;
  let tools;
  let registrar;

  const sdk = {
    async readSessionTranscriptRawDelta({ sessionKey, sessionId, cursor = `${sessionId} 0`, maxEvents, maxBytes }) {
      const [cursorSessionId, startIndex] = [cursor.split(" ")[0], Number(cursor.split(" ")[1])];
      const { events } = sessions.get(sessionKey);
      if (cursorSessionId !== sessionId || startIndex > events.length) return { kind: "reset" };
      const rows = [];
      let [bytes, requiredBytes] = [0, undefined];
      for (const event of events.slice(startIndex, startIndex + maxEvents)) {
        const json = JSON.stringify(event);
        bytes += json.length;
        if (bytes > maxBytes && !rows.length) requiredBytes = bytes;
        if (bytes > maxBytes) break;
        rows.push({ event: JSON.parse(json) });
      }
      host.rowsRead += rows.length;
      const endIndex = startIndex + rows.length;
      return { kind: "page", events: rows, cursor: `${sessionId} ${endIndex}`, hasMore: endIndex < events.length, requiredBytes };
    },
  };

  const emitHook = (name, event, hookContext) => hooks.filter(([hookName]) => hookName === name).map(([, handler]) => handler(event, hookContext));

  const host = {
    sessions,
    warnings,
    emitHook,
    rowsRead: 0,

    /** Registers a new instance of the plugin, as a reload does. */
    loadPlugin() {
      [hooks, tools] = [[], new Map()];
      const api = {
        pluginConfig: { stateDir: sandbox.state, ...settings },
        config: {},
        logger: { warn: (message) => warnings.push(message), info() {} },
        on: (name, handler) => hooks.push([name, handler]),
        registerService() {},
        registerCli: (register) => (registrar = register),
        registerTool: (createTool, { name }) => tools.set(name, createTool),
        runtime: {
          agent: {
            resolveAgentWorkspaceDir: () => "/workspace",
            session: { getSessionEntry: ({ sessionKey }) => sessions.get(sessionKey) },
          },
        },
      };
      const context = createContext(api);
      registerSigner(context);
      const store = new TranscriptStore(api, async () => sdk);
      registerInspector(context, store);
      registerCli(context, store);
    },

    /** Creates a session and returns its key. */
    openSession({ agent = "main", ...sessionEntry } = {}) {
      const sessionKey = `agent:${agent}:${randomUUID()}`;
      sessions.set(sessionKey, { sessionId: randomUUID(), events: [], ...sessionEntry });
      return sessionKey;
    },

    /** Stores `message` without emitting a hook, as a forgery or a history rewrite does. */
    appendMessage(sessionKey, message, parentId) {
      const { events } = sessions.get(sessionKey);
      events.push({ type: "message", id: randomUUID(), parentId: parentId ?? events.at(-1)?.id ?? null, message });
    },

    /** Stores a call's request and result without emitting a hook. */
    appendCall(sessionKey, { tool, args, result }, { timestamp = Date.now(), runId = randomUUID() } = {}) {
      const [id, metadata] = [randomUUID(), { timestamp, __openclaw: { runId } }];
      host.appendMessage(sessionKey, { role: "assistant", content: [{ type: "toolCall", id, name: tool, arguments: args }], ...metadata });
      host.appendMessage(sessionKey, { role: "toolResult", toolCallId: id, toolName: tool, ...result, ...metadata });
    },

    /** Signs `entryCount` entries that belong to other sessions. */
    appendFillerEntries(entryCount) {
      const { args, result } = createExecCall("ls");
      for (let index = 0; index < entryCount; index++) {
        const hookContext = { agentId: "main", sessionKey: `agent:main:${index >> 10}`, sessionId: `session-${index >> 10}`, runId: `run-${index >> 4}` };
        emitHook("after_tool_call", { toolName: "exec", toolCallId: `filler_${index}`, params: args, result, durationMs: 5 }, hookContext);
      }
    },

    /**
     * Simulates one run and returns its id. Each of `calls` has `tool`, `args` and `result`; one without `result` never ends.
     * Optional: `id`, `error`, `storedResult` and `storedArgs` (what the host stores instead), and `onExecute`, which runs
     * between the before and after hooks.
     */
    async simulateRun(sessionKey, calls, { runId = randomUUID(), shouldEmitWriteHook = true } = {}) {
      const hookContext = { agentId: sessionKey.split(":")[1], sessionKey, sessionId: sessions.get(sessionKey).sessionId, runId };
      const storeMessage = async (message, overrides) => {
        const timestamp = Date.now();
        if (shouldEmitWriteHook) emitHook("before_message_write", { message: { ...message, timestamp } }, { agentId: hookContext.agentId, sessionKey });
        const __openclaw = message.role === "user" ? undefined : { runId };
        host.appendMessage(sessionKey, structuredClone({ ...message, ...overrides, timestamp, __openclaw }));
        await nextTurn();
      };
      await storeMessage({ role: "user", content: "go" });
      for (const { tool, args, result, storedResult, storedArgs = args, error, onExecute, id = `call_${randomUUID()}` } of calls) {
        const event = { toolName: tool, params: args, runId, toolCallId: id };
        await storeMessage({ role: "assistant", content: [{ type: "toolCall", id, name: tool, arguments: storedArgs }] });
        emitHook("before_tool_call", event, hookContext);
        onExecute?.();
        if (!result) return runId;
        emitHook("after_tool_call", { ...event, result, error, durationMs: 1 }, hookContext);
        await storeMessage({ role: "toolResult", toolCallId: id, toolName: tool, ...result, isError: Boolean(error) }, storedResult);
      }
      await storeMessage({ role: "assistant", content: [{ type: "text", text: "Done." }] });
      await Promise.all(emitHook("gateway_stop", {}, {}));
      return runId;
    },

    getMessages: (sessionKey) => sessions.get(sessionKey).events.map(({ message }) => message),

    /** Runs the handler of `openclaw aegis`, which prints to this process's output and sets its exit code. */
    runCli(args) {
      let completion;
      const program = new Proxy({}, { get: (_, method) => (callback) => ((completion ??= method === "action" ? callback(args) : undefined), program) });
      registrar({ program });
      return completion;
    },

    /** Calls one of the plugin's tools from the session `sessionKey`. */
    async callTool(sessionKey, tool, params) {
      const { content, details } = await tools.get(tool)({ agentId: sessionKey.split(":")[1], sessionKey }).execute("id", params);
      return { ...details, text: content[0].text };
    },
  };
  host.loadPlugin();
  return host;
}
