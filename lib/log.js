// The library's log functions. index.d.ts documents them.
import { getAddon } from "./addon.js";
import { openHandle } from "./handle.js";

/** @type {typeof import("../index.js").openLog} */
export function openLog({ onWarning, ...options } = {}) {
  const [native, handle] = [getAddon(), openHandle(options, onWarning)];

  /**
   * @param {typeof native.recordCallEnd} recordEvent
   * @param {import("../index.js").FinishedCall} call
   */
  function recordCall(recordEvent, call) {
    if (typeof call?.tool !== "string" || call.tool === "") {
      throw Object.assign(new TypeError("`call.tool` must be a non-empty string"), { code: "AEGIS_INVALID" });
    }
    const { tool, args, result, error, durationMs, agent, sessionId, sessionKey, runId, callId } = call;
    const event = { toolName: tool, params: args, result, error, durationMs, runId, toolCallId: callId };
    return recordEvent(handle, event, { agentId: agent, sessionId, sessionKey });
  }

  return {
    start: (call) => recordCall(native.recordCallStart, call),
    append: (call) => recordCall(native.recordCallEnd, call),
    flush: () => native.flushLog(handle),
    async verify(requirements = {}) {
      await native.flushLog(handle);
      return native.verifyLog(handle, requirements);
    },
  };
}

/** @type {typeof import("../index.js").verify} */
export async function verify({ stateDir, ...options } = {}) {
  return getAddon().verifyLog(openHandle({ stateDir }), options);
}
