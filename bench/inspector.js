// Signing the stored form, claim checks, audit trails and replay, through each interface, on a log of 1,000,000
// entries, or AEGIS_BENCH_ENTRIES. The host's store is a fake that parses each row that it returns, as the host does.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { createExecCall, createFakeHost, createWriteCall } from "../__test__/inspector/host.js";
import { AEGIS, createSandbox } from "../__test__/support/sandbox.js";
import { computeMedian, createInfoRow, createLimitRow, printReport, runRounds, timeFunction, timeProcess } from "./measure.js";

const ENTRY_COUNT = Number(process.env.AEGIS_BENCH_ENTRIES ?? 1_000_000);
/** A small input, a typical one and ten times the typical one. Targets are for the first two. */
const SIZES = { resultBytes: [100, 10_000, 100_000], runCalls: [2, 20, 200], transcriptCalls: [10, 1000, 10_000] };

const generateOutput = (bytes) => "ok 17 - rounds the total to whole cents\n".repeat(Math.ceil(bytes / 40));
const generateCalls = (callCount) =>
  Array.from({ length: callCount }, (_, index) => (index % 4 ? createExecCall(`npm test -- ${index}.js`, 0, generateOutput(1000)) : createWriteCall(`src/${index}.js`)));

/** Times `task`, and the longest time that it blocks the event loop. */
async function measureEventLoopBlocking(task) {
  let [maxBlockedMs, lastActiveMs, immediate] = [0, performance.eventLoopUtilization().active, undefined];
  const sampleBlocking = () => {
    const { active } = performance.eventLoopUtilization();
    [maxBlockedMs, lastActiveMs] = [Math.max(maxBlockedMs, active - lastActiveMs), active];
  };
  // An unreferenced immediate runs in each iteration of the event loop without making the loop spin.
  const scheduleSample = () => (immediate = setImmediate(() => (sampleBlocking(), scheduleSample())).unref());
  scheduleSample();
  const times = await timeFunction(task);
  sampleBlocking();
  clearImmediate(immediate);
  return { ...times, maxBlockedMs };
}

/** Reads and hashes half of the log: the lower bound for verifying that none of those bytes changed. */
function hashSecondHalf(stateDir) {
  const files = fs.readdirSync(stateDir).filter((name) => /^audit-log\.jsonl(\.\d+)?$/.test(name));
  const [hash, buffer] = [crypto.createHash("sha256"), Buffer.alloc(256 << 10)];
  for (const name of files) {
    const descriptor = fs.openSync(`${stateDir}/${name}`);
    const { size } = fs.fstatSync(descriptor);
    for (let offset = size >> 1; offset < size; offset += buffer.length) hash.update(buffer.subarray(0, fs.readSync(descriptor, buffer, { position: offset })));
    fs.closeSync(descriptor);
  }
}

/** Each runs in a child process, so that its peak memory excludes generating the log. */
const CHILD_TASKS = {
  async measureSigning(stateDir) {
    const host = createFakeHost({ state: stateDir });
    const measurements = [];
    for (const bytes of SIZES.resultBytes) {
      const sessionKey = host.openSession();
      const samples = [];
      for (let index = 0; index < 41; index++) {
        const message = { role: "toolResult", toolCallId: `call_${index}`, toolName: "exec", ...createExecCall("", 0, generateOutput(bytes)).result, timestamp: Date.now() };
        host.appendMessage(sessionKey, message);
        const signStoredResult = () => (host.emitHook("before_message_write", { message }, { sessionKey }), Promise.all(host.emitHook("gateway_stop")));
        samples.push(await timeFunction(signStoredResult));
      }
      measurements.push(computeMedian(samples.map(({ wallMs }) => wallMs)));
    }
    assert.deepEqual(host.warnings, []);
    console.log(JSON.stringify(measurements));
  },

  async measureQueries(stateDir) {
    const host = createFakeHost({ state: stateDir }, { inspectors: ["auditor"] });
    const auditorKey = host.openSession({ agent: "auditor" });
    const measurements = { claim: [], trail: [] };
    const session = host.openSession();
    for (const callCount of SIZES.runCalls) {
      await host.simulateRun(session, [...generateCalls(callCount - 1), createExecCall("npm test", 1)]);
      const checkClaim = async () => assert.equal((await host.callTool(auditorKey, "aegis_check_claim", { session, command: "npm test" })).verdict, "contradicted");
      const getAuditTrail = async () => assert.equal((await host.callTool(auditorKey, "aegis_audit_trail", { session })).calls.at(-1).exit_code, 1);
      const times = await runRounds({ claim: () => measureEventLoopBlocking(checkClaim), trail: () => measureEventLoopBlocking(getAuditTrail) }, { roundCount: 21 });
      for (const name of ["claim", "trail"]) measurements[name].push(times[name]);
    }
    assert.deepEqual(host.warnings, []);
    console.log(JSON.stringify(measurements));
  },

  /** The handler of `openclaw aegis`, without the host's start. */
  async measureCliHandler(stateDir, sessionKey, file) {
    const host = createFakeHost({ state: stateDir });
    host.sessions.set(sessionKey, (await import(file, { with: { type: "json" } })).default);
    console.error((await timeFunction(() => host.runCli(["replay", "--session", sessionKey]))).wallMs);
  },
};

async function main() {
  const sandbox = createSandbox();
  const host = createFakeHost(sandbox);
  const timeChildTask = (...args) => timeProcess(process.execPath, [fileURLToPath(import.meta.url), args[0], sandbox.state, ...args.slice(1)], { env: sandbox.env });
  const assertAllCallsMatched = (callCount, result) => (assert.match(result.stdout, new RegExp(`^OK: ${callCount} of ${callCount} `)), result);
  const createReplayBenchmark = (callCount, file) => () => assertAllCallsMatched(callCount, timeProcess(process.execPath, [AEGIS, "replay", file], { env: sandbox.env }));

  /** Simulates a session of `callCount` calls, and returns a benchmark for each of the three ways to replay it. */
  async function simulateSession(callCount) {
    const sessionKey = host.openSession();
    const calls = generateCalls(callCount).map((call, index) => ({ ...call, id: `${sessionKey.slice(-12)}_${index}` }));
    await host.simulateRun(sessionKey, calls);
    const saveFile = (format, content) => sandbox.writeFile(`${sessionKey.slice(-12)}.${format}`, content);
    const storedSessionFile = saveFile("stored.json", JSON.stringify(host.sessions.get(sessionKey)));
    return {
      file: createReplayBenchmark(callCount, saveFile("json", JSON.stringify({ messages: host.getMessages(sessionKey) }, null, 2))),
      records: createReplayBenchmark(callCount, saveFile("jsonl", calls.map(({ id, ...call }) => JSON.stringify({ call: id, ...call })).join("\n"))),
      session: () => ({ wallMs: Number(assertAllCallsMatched(callCount, timeChildTask("measureCliHandler", sessionKey, storedSessionFile)).stderr) }),
    };
  }

  host.appendFillerEntries(ENTRY_COUNT / 2);
  const { file: replayOldTranscript } = await simulateSession(1000);
  host.appendFillerEntries(ENTRY_COUNT / 2 - 3 * (1000 + SIZES.transcriptCalls.reduce((sum, callCount) => sum + callCount)));
  const replayTimes = [];
  for (const callCount of SIZES.transcriptCalls) replayTimes.push(await runRounds(await simulateSession(callCount), { roundCount: 3 }));
  const { midLogReplay, lowerBound } = await runRounds({ midLogReplay: replayOldTranscript, lowerBound: () => timeFunction(() => hashSecondHalf(sandbox.state)) });
  const queryUsage = timeChildTask("measureQueries");
  const { claim: claimTimes, trail: trailTimes } = JSON.parse(queryUsage.stdout);
  const signingTimesMs = JSON.parse(timeChildTask("measureSigning").stdout);

  const createRowsBySize = (label, sizes, values, limit) =>
    values.map((timeMs, index) => {
      const name = label.replace("N", sizes[index].toLocaleString("en"));
      return index < 2 ? createLimitRow(name, timeMs, limit) : createInfoRow(name, timeMs);
    });
  const createQueryRows = (label, times) => [
    ...createRowsBySize(`${label} on a run of N calls, agent tool`, SIZES.runCalls, times.map(({ wallMs }) => wallMs), 20),
    ...createRowsBySize(`${label} on a run of N calls, longest event loop block`, SIZES.runCalls, times.map(({ maxBlockedMs }) => maxBlockedMs), 5),
  ];
  const createReplayRows = (label, format) => createRowsBySize(label, SIZES.transcriptCalls, replayTimes.map((times) => times[format].wallMs), 250);
  printReport(`Inspector, on ${ENTRY_COUNT.toLocaleString("en")} entries`, [
    ...createRowsBySize("Sign a stored result of N bytes, hook, on the event loop", SIZES.resultBytes, signingTimesMs, 5),
    ...createQueryRows("Claim check", claimTimes),
    ...createQueryRows("Audit trail", trailTimes),
    createLimitRow("Memory of claim checks and audit trails", queryUsage.peakMiB, 100, "MiB"),
    ...createReplayRows("Replay N calls, `aegis`, whole process", "file"),
    ...createReplayRows("Replay N records, `aegis`, whole process", "records"),
    ...createReplayRows("Replay N calls, handler of `openclaw aegis`", "session"),
    createLimitRow("Replay 1,000 calls from the middle of the log", midLogReplay.wallMs, 250),
    createInfoRow("Replay from the middle, CPU time: only reading and hashing that half", midLogReplay.cpuMs, lowerBound.cpuMs),
    createLimitRow("Memory of a replay of 1,000", Math.max(...[midLogReplay, replayTimes[1].file, replayTimes[1].records].map(({ peakMiB }) => peakMiB)), 100, "MiB"),
  ]);
}

const [taskName, ...args] = process.argv.slice(2);
await (CHILD_TASKS[taskName] ?? main)(...args);
