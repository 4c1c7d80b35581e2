// Usage: node operations.js NAME JSON_ARGUMENTS
// Calls the library or the plugin on the unpacked fixture, and prints each result as one line of JSON.
import fs from "node:fs";
import * as library from "../../index.js";
import { readFile, STATE } from "./fixture.js";
import { createHost, installTranscript } from "./host.js";

const loadTranscript = () => installTranscript(JSON.parse(readFile("saved/events.json")));

/** Prints what `callback` returns, or the error that it throws. */
async function printResult(callback) {
  try {
    console.log(JSON.stringify(await callback()));
  } catch (error) {
    console.log(JSON.stringify({ thrown: error.name, code: error.code, message: error.message }));
  }
}

/** The text of a `clawsec_*` tool repeats its details as JSON. */
function summarizeToolResult({ content: [{ text }], ...result }) {
  return text === JSON.stringify(result.details, null, 2) ? result : { reply: text, ...result };
}

const OPERATIONS = {
  async callLibrary(...calls) {
    for (const [name, options] of calls) await printResult(() => library[name](options));
  },

  async callLogMethods(requirements) {
    const log = library.openLog();
    const call = { tool: "lookup", args: { id: 8 }, agent: "script", sessionId: "session-3", sessionKey: "key", runId: "run-5", callId: "call-10" };
    await printResult(() => log.start(call));
    await printResult(() => log.append({ ...call, result: { details: { exitCode: 3 } }, durationMs: 2 }));
    await printResult(() => log.append({}));
    await printResult(async () => (await log.flush()).split("\n").slice(0, 2));
    await printResult(() => log.verify(requirements));
  },

  async callTools(...calls) {
    const host = createHost();
    for (const [name, params] of calls) await printResult(async () => summarizeToolResult(await host.callTool(name, params)));
  },

  callTranscriptTools(...calls) {
    loadTranscript();
    return OPERATIONS.callTools(...calls);
  },

  async approveThroughPrompt(params) {
    const host = createHost();
    const [{ requireApproval }] = await host.emitHook("before_tool_call", { toolName: "clawsec_approve_change", params, toolCallId: "call-10" });
    await printResult(() => requireApproval);
    requireApproval.onResolution("allow-once");
    await printResult(async () => summarizeToolResult(await host.callTool("clawsec_approve_change", params)));
  },

  async sendChatCommands(...commands) {
    const host = createHost();
    for (const command of commands) await printResult(async () => ({ reply: (await host.sendChatCommand(command)).text }));
  },

  async emitHooks(...hooks) {
    const host = createHost();
    for (const [name, event] of hooks) await printResult(() => host.emitHook(name, event));
  },

  buildPrompt: (agentId, names) => printResult(() => createHost().buildPrompt(agentId, names)),

  runHostCli(...args) {
    loadTranscript();
    return createHost().runCli(args);
  },

  async simulateRun(calls) {
    const events = JSON.parse(readFile("saved/events.json"));
    installTranscript(events);
    await createHost({ overrides: { guard: { enabled: false } } }).simulateRun(events, "run-5", calls);
  },

  /** Prints each message that the channel receives, until the outbox is empty. */
  async deliverAlerts() {
    const host = createHost({ sendText: async ({ to, text }) => console.log(JSON.stringify({ to, text })) });
    const service = host.services.get("aegis-alerts");
    service.start();
    while (fs.readdirSync(`${STATE}/aegis/alerts/pending`).some((name) => name.endsWith(".json"))) {
      await new Promise((resolve) => setTimeout(resolve, 10));
    }
    await service.stop();
  },
};

await OPERATIONS[process.argv[2]](...JSON.parse(process.argv[3]));
