// Signs every tool call. A hook that throws would block the call, so these never throw.
import { getAddon } from "../lib/addon.js";

/** Handlers run from the highest priority down, and one that blocks a call ends the run. */
const HIGHEST_PRIORITY = { priority: Number.MAX_SAFE_INTEGER };

/** @param {import("./context.js").Context} context */
export function registerSigner(context) {
  const { api } = context;

  /**
   * @param {"start" | "end"} phase
   * @returns {(event: any, hookContext: any) => void}
   */
  const createHandler = (phase) => (event, hookContext) => {
    let seq = null;
    try {
      const handle = context.getHandle();
      seq = phase === "start" ? getAddon().submitCallStart(handle, event, hookContext) : getAddon().submitCallEnd(handle, event, hookContext);
    } catch (error) {
      context.logFailure("a tool call was not signed", error);
    }
    for (const listener of context.callListeners) {
      try {
        listener({ phase, seq, event, hookContext });
      } catch (error) {
        context.logFailure("a listener for signed calls failed", error);
      }
    }
  };
  if (api.pluginConfig?.recordStarts !== false) api.on("before_tool_call", createHandler("start"), HIGHEST_PRIORITY);
  api.on("after_tool_call", createHandler("end"), HIGHEST_PRIORITY);

  /** @type {import("../lib/native.js").LogService | undefined} */
  let service;
  /** Flushing opens the log, so key generation and crash recovery happen here and not in the first call. */
  const flushLog = async () => getAddon().flushLog(context.getHandle());
  api.registerService({
    id: "aegis-log",
    async start() {
      await flushLog().catch((error) => context.logFailure("the log is not ready", error));
      try {
        service = new (getAddon().LogService)(context.getHandle());
      } catch (error) {
        context.logFailure("the log is not monitored", error);
      }
    },
    stop() {
      service?.stop();
      // Not awaited: the host would fail the shutdown while this waits for a held lock. The process's exit flushes too.
      flushLog().catch((error) => context.logFailure("the log was not checkpointed", error));
    },
  });
}
