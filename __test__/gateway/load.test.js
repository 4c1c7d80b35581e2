// Eight concurrent conversations, with reloads and CLI commands in parallel. AEGIS_TEST_CALLS=20000 is the long version.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { buildScriptArgs } from "../log/helpers.js";
import { createHost, waitUntil } from "../support/gateway.js";
import { AEGIS, createSandbox, ROOT } from "../support/sandbox.js";
import { requireLinuxTool } from "../support/tools.js";

const [CONVERSATION_COUNT, CALLS_PER_TURN, CALLS_PER_STEP] = [8, 50, 25];
/** The first round sets the baseline of the resource checks, and the second reloads the plugin. */
const ROUND_COUNT = Math.max(2, Math.ceil(Number(process.env.AEGIS_TEST_CALLS ?? 800) / CONVERSATION_COUNT / CALLS_PER_TURN));
const MIB = 1 << 20;
// The host keeps the state of each conversation, so its share grows with the number of rounds.
const MAX_HEAP_GROWTH_MIB = 48 + 4 * ROUND_COUNT;
const MAX_RESIDENT_GROWTH_MIB = 512 + 8 * ROUND_COUNT;
/** Changed settings open a new writer, and the previous one keeps the log and its lock file open. */
const DESCRIPTORS_PER_SETTINGS_CHANGE = 2;

const needsProcfs = requireLinuxTool("/proc", fs.existsSync("/proc/self/fd"));

/** Maps each entry of `directory` with `readEntry`. An entry that disappears meanwhile is omitted. */
function readProcEntries(directory, readEntry) {
  return fs.readdirSync(directory).flatMap((name) => {
    try {
      return readEntry(path.join(directory, name));
    } catch {
      return [];
    }
  });
}

/** The plugin's descriptors and threads in process `pid`. Each is the minimum over one second, which omits short-lived ones. */
async function countPluginResources(pid) {
  const counts = { descriptorCount: Infinity, threadCount: Infinity };
  for (let sampleIndex = 0; sampleIndex < 20; sampleIndex++) {
    const openFiles = readProcEntries(`/proc/${pid}/fd`, fs.readlinkSync);
    const threadNames = readProcEntries(`/proc/${pid}/task`, (task) => fs.readFileSync(`${task}/comm`, "utf8"));
    counts.descriptorCount = Math.min(counts.descriptorCount, openFiles.filter((file) => /audit-log|\.openclaw\/aegis\/|skills-audit|inotify/.test(file)).length);
    counts.threadCount = Math.min(counts.threadCount, threadNames.filter((name) => /^(aegis|notify)/.test(name)).length);
    await sleep(50);
  }
  return counts;
}

/** The memory figures are those of the whole gateway process, after garbage collection. */
async function measureResourceUsage(host) {
  const { pid, heapUsed, external, rss } = await host.rpc.call("memory-probe.measure");
  return {
    ...(await countPluginResources(pid)),
    addonCount: new Set(fs.readFileSync(`/proc/${pid}/maps`, "utf8").match(/\S*aegis\.\S*\.node/g)).size,
    heapMiB: Math.round((heapUsed + external) / MIB),
    residentMiB: Math.round(rss / MIB),
  };
}

/** Calls `changeSettings` until the host applies a reload. It refuses one while the plugin has work left from a turn. */
function reloadPlugin(host, changeSettings) {
  const previousReloadCount = host.countReloads();
  const hasPluginReloaded = () => host.countReloads() > previousReloadCount;
  const countReloadFailures = () => host.getHostLog().split("config reload failed").length - 1;
  return waitUntil("an applied reload", async () => {
    const previousFailureCount = countReloadFailures();
    changeSettings();
    await waitUntil("the result of the reload", () => hasPluginReloaded() || countReloadFailures() > previousFailureCount);
    return hasPluginReloaded();
  });
}

test("under load every call is signed and replays, and descriptors, threads and memory stay bounded", needsProcfs, async (t) => {
  const host = await createHost({ install: "unpack", settings: { segmentMegabytes: 0.5 } });
  t.after(() => host.close());
  host.loadPlugin(path.join(ROOT, "__test__/support/memory-probe"));
  await host.start();
  const runAegis = (...args) => host.spawnProgram(process.execPath, [AEGIS, ...args]).done;
  const countStartedSessions = async () => new Set((await runAegis("log", "--kind", "start", "--json")).stdout.match(/"session": ?"[^"]+"/g)).size;
  const createStep = (stepIndex) => ({
    calls: Array.from({ length: CALLS_PER_STEP }, (_, callIndex) => ({ name: "read", args: { path: "AGENTS.md", offset: 1 + callIndex, limit: 1 + stepIndex } })),
  });
  const steps = Array.from({ length: CALLS_PER_TURN / CALLS_PER_STEP }, (_, stepIndex) => createStep(stepIndex));
  const [sessionKeys, usageSamples] = [[], []];
  let settingsChangeCount = 0;
  const changeSettings = () => host.patchSettings({ inspectors: [`agent-${++settingsChangeCount}`] });

  for (let round = 0; round < ROUND_COUNT; round++) {
    const isReloadRound = round % 10 === 1;
    if (isReloadRound) await reloadPlugin(host, changeSettings);
    const turns = Promise.all(Array.from({ length: CONVERSATION_COUNT }, () => host.runTurn(steps)));
    if (isReloadRound) {
      // Also request a reload during the turns, which the host may refuse. It would fail a turn that it is still preparing.
      const haveAllSessionsStarted = async () => (await countStartedSessions()) >= sessionKeys.length + CONVERSATION_COUNT;
      await waitUntil("every turn's first call", haveAllSessionsStarted, { intervalMs: 500 });
      changeSettings();
    }
    for (const command of isReloadRound ? [["key", "rotate"], ["status"], ["verify"]] : [["checkpoint"]]) {
      await waitUntil("the log", () => fs.existsSync(host.log));
      const { status, stdout, stderr } = await runAegis(...command);
      assert.equal(status, 0, stdout + stderr);
    }
    sessionKeys.push(...(await turns).map(({ sessionKey }) => sessionKey));
    usageSamples.push(await measureResourceUsage(host));
  }

  const callCount = sessionKeys.length * CALLS_PER_TURN;
  for (const kind of ["start", "tool"]) assert.equal((await runAegis("log", "--kind", kind)).stdout.trim().split("\n").length, callCount);
  for (const sessionKey of sessionKeys) {
    const file = host.writeFile("transcript.json", JSON.stringify(await host.getTranscript(sessionKey)));
    assert.deepEqual(JSON.parse((await runAegis("replay", file, "--json")).stdout).counts, { matched: CALLS_PER_TURN }, sessionKey);
  }
  assert.equal((await runAegis("verify")).status, 0);
  assert.doesNotMatch(host.getHostLog(), /aegis: .*(not signed|stored form|lost|internal error)/);

  const [baselineUsage, finalUsage] = [usageSamples[0], await measureResourceUsage(host)];
  const samples = JSON.stringify([...usageSamples.filter((_, round) => round % Math.ceil(ROUND_COUNT / 10) === 0), finalUsage]);
  t.diagnostic(`${callCount} calls; usageSamples: ${samples}`);
  assert.equal(finalUsage.addonCount, 1);
  const maxCounts = {
    descriptorCount: baselineUsage.descriptorCount + DESCRIPTORS_PER_SETTINGS_CHANGE * settingsChangeCount,
    threadCount: baselineUsage.threadCount,
  };
  for (const [name, maxCount] of Object.entries(maxCounts)) {
    assert.ok(finalUsage[name] > 0 && finalUsage[name] <= maxCount, `${name} is not between 1 and ${maxCount}: ${samples}`);
  }
  assert.ok(finalUsage.heapMiB - baselineUsage.heapMiB <= MAX_HEAP_GROWTH_MIB, `heapMiB grew by over ${MAX_HEAP_GROWTH_MIB}: ${samples}`);
  assert.ok(finalUsage.residentMiB - baselineUsage.residentMiB <= MAX_RESIDENT_GROWTH_MIB, `residentMiB grew by over ${MAX_RESIDENT_GROWTH_MIB}: ${samples}`);
});

// In the gateway, the host's own allocations would hide a small leak in the addon.
test("with no host, 20,000 calls through the signer's hooks add under 4 MiB of resident memory", (t) => {
  const code = `const { beforeToolCall, afterToolCall } = createHooks();
    async function recordCalls(callCount) {
      for (let index = 0; index < callCount; index++) {
        const event = { toolName: "read", toolCallId: crypto.randomUUID(), runId: crypto.randomUUID(), params: { index } };
        beforeToolCall(event, {});
        afterToolCall({ ...event, result: String(index).padEnd(1024) }, {});
      }
      await log.flush();
      gc();
      return process.memoryUsage.rss();
    }
    const baselineBytes = await recordCalls(5000);
    console.log((await recordCalls(20_000)) - baselineBytes);`;
  // A fixed size of the young generation keeps V8 from growing it during the measurement.
  const v8Flags = ["--expose-gc", "--min-semi-space-size=1", "--max-semi-space-size=1"];
  const { status, stdout, stderr } = createSandbox().runProgram(process.execPath, [...v8Flags, ...buildScriptArgs(code)]);
  assert.equal(status, 0, stderr);
  const growthBytes = Number.parseInt(stdout);
  t.diagnostic(`resident memory grew by ${growthBytes} bytes`);
  assert.ok(growthBytes < 4 * MIB, `resident memory grew by ${growthBytes} bytes`);
});
