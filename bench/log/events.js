// Hook events of the sizes that the benchmarks use, and logs made of them.
import { openLog } from "../../index.js";

const ASCII_LINE = 'src/app/main.ts:42:7 - warning: "value" is declared but never read, in\tthe build step\n';
const CJK_LINE = "構建步驟在第四十二行發現了一個問題：變數已宣告，但是從未被讀取。 main.ts:42\n";

/** Repeats `line` into one flat string of about `bytes` UTF-8 bytes. */
const repeatLine = (line, bytes) => Buffer.from(line.repeat(Math.ceil(bytes / Buffer.byteLength(line)))).toString();
const details = { status: "completed", exitCode: 0, durationMs: 37, cwd: "/home/owner/.openclaw/workspace" };
const createTextResult = (line, bytes) => ({ content: [{ type: "text", text: repeatLine(line, bytes) }], details });
const createRow = (id) => ({ id, name: `item-${id}`, path: `src/module-${id % 37}/file-${id}.ts`, size: id * 131, done: id % 3 === 0, kind: "file" });

export const CONTEXT = {
  agentId: "main",
  sessionKey: "agent:main:main",
  sessionId: "854d102e-11e3-4a5f-856b-c3f32d7c52d5",
  runId: "5d9781c1-fb9a-4def-b0f3-5cde4f4a51ac",
};

const createEvent = (result) => ({ toolName: "exec", params: { command: "npm run build" }, runId: CONTEXT.runId, toolCallId: "call_22db0e209457", result, durationMs: 40 });

export const EVENTS = {
  "1 KB": createEvent(createTextResult(ASCII_LINE, 1000)),
  "100 KB ASCII": createEvent(createTextResult(ASCII_LINE, 100_000)),
  "100 KB CJK": createEvent(createTextResult(CJK_LINE, 100_000)),
  "100 KB with some CJK": createEvent(createTextResult(ASCII_LINE.repeat(9) + CJK_LINE, 100_000)),
  "1,000 small objects": createEvent({ details: { rows: Array.from({ length: 1000 }, (_, id) => createRow(id)) } }),
};

/** Appends `entryCount` entries: runs of 20 calls by three agents, of which one call in a hundred is `web_fetch`. */
export async function fillLog(stateDir, entryCount) {
  const log = openLog({ stateDir });
  for (let callIndex = 0; callIndex < entryCount / 2; callIndex++) {
    const runIndex = Math.floor(callIndex / 20);
    const agent = ["main", "research", "ops"][runIndex % 3];
    const call = {
      tool: callIndex % 100 === 0 ? "web_fetch" : ["exec", "read", "write"][callIndex % 3],
      args: { n: callIndex },
      agent,
      sessionKey: `agent:${agent}:main`,
      sessionId: CONTEXT.sessionId,
      runId: CONTEXT.runId.slice(0, 24) + String(runIndex).padStart(12, "0"),
      callId: `call_${String(callIndex).padStart(12, "0")}`,
    };
    log.start(call);
    log.append({ ...call, result: { details: { exitCode: Number(callIndex % 17 === 0) } }, durationMs: callIndex % 900 });
  }
  await log.flush();
}
