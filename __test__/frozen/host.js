// A fake OpenClaw host that reaches the plugin only through the default export of index.js.
import fs from "node:fs";
import { register as registerLoader } from "node:module";
import { setImmediate as yieldToEventLoop } from "node:timers/promises";
import plugin from "../../index.js";
import { readFile, SECOND_WORKSPACE, SESSION_KEY, STATE, WORKSPACE } from "./fixture.js";

const SESSION_ID = "session-1";
const WORKSPACES = { main: WORKSPACE, second: SECOND_WORKSPACE };

const toModuleUrl = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

/** Makes the host's transcript SDK importable, with `events` as the transcript of `SESSION_KEY`. */
export function installTranscript(events) {
  globalThis.readTranscriptPage = async ({ cursor = "0" }) => {
    const rows = events.slice(Number(cursor)).map((event) => ({ event }));
    return { kind: "page", events: rows, cursor: String(events.length), hasMore: false };
  };
  const sdkUrl = toModuleUrl("export const readSessionTranscriptRawDelta = globalThis.readTranscriptPage;");
  registerLoader(
    toModuleUrl(`export const resolve = (specifier, context, nextResolve) =>
      nextResolve(specifier.startsWith("openclaw/") ? ${JSON.stringify(sdkUrl)} : specifier, context);`),
  );
}

/** `overrides` replace plugin settings of the fixture's openclaw.json. `sendText` receives the alerts. */
export function createHost({ overrides, sendText } = {}) {
  const config = JSON.parse(readFile(`${STATE}/openclaw.json`));
  const [hooks, tools, services] = [[], new Map(), new Map()];
  let chatCommand, cliRegistrar;
  const addHook = (name, handler) => hooks.push({ name, handler });
  plugin.register({
    config,
    pluginConfig: { ...config.plugins.entries["aegis-signer"].config, ...overrides },
    logger: { warn: console.error, info() {} },
    on: addHook,
    registerHook: addHook,
    registerTool: (createTool, { name }) => tools.set(name, createTool),
    registerService: (service) => services.set(service.id, service),
    registerCommand: (command) => (chatCommand = command),
    registerCli: (registrar) => (cliRegistrar = registrar),
    registerHttpRoute() {},
    session: { controls: { registerControlUiDescriptor() {} } },
    runtime: {
      channel: { outbound: { loadAdapter: async () => ({ sendText }) } },
      agent: {
        resolveAgentWorkspaceDir: (_config, agentId) => WORKSPACES[agentId],
        session: { getSessionEntry: ({ sessionKey }) => (sessionKey === SESSION_KEY ? { sessionId: SESSION_ID } : undefined) },
      },
    },
  });

  const caller = { agentId: "main", sessionKey: SESSION_KEY, sessionId: SESSION_ID };

  /** Resolves to the results of the handlers that returned one. */
  async function emitHook(hookName, event, context = caller) {
    const results = await Promise.all(hooks.filter(({ name }) => name === hookName).map(({ handler }) => handler(event, context)));
    return results.filter((result) => result != null);
  }

  return {
    services,
    emitHook,
    callTool: (name, params) => tools.get(name)(caller).execute("call", params),
    sendChatCommand: (args) => chatCommand.handler({ args, channel: "telegram" }),

    /** Runs `openclaw aegis`, which writes to this process's standard output and sets its exit code. */
    runCli(args) {
      let completion;
      const program = new Proxy({}, { get: (_, method) => (handler) => ((completion ??= method === "action" ? handler(args) : undefined), program) });
      cliRegistrar({ program });
      return completion;
    },

    /** Resolves to the content that the model gets for each of the workspace files `names`. */
    async buildPrompt(agentId, names) {
      const workspaceDir = WORKSPACES[agentId];
      const bootstrapFiles = names.map((name) => {
        const path = `${workspaceDir}/${name}`;
        return { name, path, content: fs.readFileSync(path, "utf8"), missing: false };
      });
      const context = { agentId, workspaceDir, sessionId: SESSION_ID, bootstrapFiles };
      await emitHook("agent:bootstrap", { context });
      return Object.fromEntries(context.bootstrapFiles.map(({ name, content }) => [name, content]));
    },

    /**
     * Plays one run, and appends its messages to `events`. A call without a `result` never ends. `execute` runs as the
     * tool, and `storedResult` is what the host stores in place of `result`.
     */
    async simulateRun(events, runId, calls) {
      const context = { ...caller, runId };
      async function storeMessage(message, changes) {
        const timestamp = Date.now();
        // Not awaited: the host stores the message in the same tick, before the plugin reads it back.
        void emitHook("before_message_write", { message: { ...message, timestamp } });
        const __openclaw = message.role === "user" ? undefined : { runId };
        const storedMessage = { ...message, ...changes, timestamp, __openclaw };
        events.push({ type: "message", id: `event-${events.length}`, parentId: events.at(-1)?.id ?? null, message: storedMessage });
        await yieldToEventLoop();
      }
      await storeMessage({ role: "user", content: "go" });
      for (const { id, tool, args, result, storedResult, error, execute } of calls) {
        const event = { toolName: tool, params: args, runId, toolCallId: id };
        await storeMessage({ role: "assistant", content: [{ type: "toolCall", id, name: tool, arguments: args }] });
        await emitHook("before_tool_call", event, context);
        await execute?.();
        if (!result) return;
        await emitHook("after_tool_call", { ...event, result, error, durationMs: 1 }, context);
        await storeMessage({ role: "toolResult", toolCallId: id, toolName: tool, ...result, isError: Boolean(error) }, storedResult);
      }
      await storeMessage({ role: "assistant", content: [{ type: "text", text: "Done." }] });
      await emitHook("gateway_stop", {});
    },
  };
}
