// Concurrent writers, and writers that are killed, blocked on the lock or unable to write.
import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { getAddon } from "../../lib/addon.js";
import { openHandle } from "../../lib/handle.js";
import { waitUntil, ROOT, createSandbox } from "../support/sandbox.js";
import { canRunProgram, requireLinuxTool } from "../support/tools.js";
import { appendEntries, assertLogVerifies, runAegisJson, openWriter, buildScriptArgs, runScript, createSeededRandom } from "./helpers.js";

const MOUNT_NAMESPACE_FLAGS = ["--mount", ...(process.getuid?.() === 0 ? [] : ["--map-root-user"])];
const needsMountNamespace = requireLinuxTool("unshare --mount", canRunProgram("unshare", [...MOUNT_NAMESPACE_FLAGS, "true"]));
const needsFlock = requireLinuxTool("flock", canRunProgram("flock", ["--version"]));

test("two copies of the addon in one process, in turn, make one chain", () => {
  const sandbox = createSandbox();
  const binary = path.join(ROOT, `aegis.${process.platform}-${process.arch}.node`);
  const addonCopies = ["a.node", "b.node"].map((name) => sandbox.writeFile(name, fs.readFileSync(binary)));
  runScript(sandbox, `const writers = ${JSON.stringify(addonCopies)}.map((file) => {
      const module = { exports: {} };
      process.dlopen(module, file);
      return [module.exports, new module.exports.Handle({}, console.error)];
    });
    for (let index = 0; index < 200; index++) writers[index % 2][0].submitCallEnd(writers[index % 2][1], { toolName: "t" }, {});
    await Promise.all(writers.map(([addon, handle]) => addon.flushLog(handle)));`);
  assert.deepEqual(assertLogVerifies(sandbox, 200), []);
});

test("processes that append at once, across rolls, make one chain with every entry", async () => {
  const sandbox = createSandbox();
  const code = 'const { afterToolCall } = createHooks({ segmentMegabytes: 0.1 }); for (let index = 0; index < 300; index++) afterToolCall({ toolName: "t" }, {});';
  for (const { status, stderr } of await Promise.all([1, 2, 3, 4].map(() => sandbox.spawnProgram(process.execPath, buildScriptArgs(code)).done))) {
    assert.deepEqual([status, stderr], [0, ""]);
  }
  assert.deepEqual(assertLogVerifies(sandbox, 1200), []);
});

test("a checkpoint follows an append without being asked for", async () => {
  const sandbox = createSandbox();
  openWriter(sandbox).append({ tool: "t" });
  await waitUntil("the checkpoint", () => sandbox.readFile(`${sandbox.log}.checkpoint`).split("\n")[1] === "1");
  assert.deepEqual(assertLogVerifies(sandbox, 1), []);
});

test("200 kills at random moments lose no acknowledged entry and never fork the chain", async () => {
  const sandbox = createSandbox();
  const random = createSeededRandom(200);
  const acknowledgedCalls = [];
  const code = `for (let index = 0; ; index++) {
    const callId = process.pid + "-" + index;
    fs.writeSync(1, log.append({ tool: "t", callId }) + " " + callId + "\\n");
    if (index % 16 === 0) log.flush();
  }`;
  let startupMs = 150;
  async function spawnAndKillWriters(killCount) {
    for (let round = 0; round < killCount; round++) {
      const child = sandbox.spawnProgram(process.execPath, buildScriptArgs(code, { segmentMegabytes: 0.2 }));
      // One process in five is killed during startup, when the log is opened and repaired.
      if (random() < 0.2) {
        await sleep(random() * startupMs);
      } else {
        const spawnTime = performance.now();
        await Promise.race([once(child.stdout, "data"), child.done]);
        startupMs = performance.now() - spawnTime;
        await sleep(random() * 20);
      }
      child.kill("SIGKILL");
      const { stdout, stderr, signal } = await child.done;
      assert.equal(signal, "SIGKILL", stderr);
      acknowledgedCalls.push(...stdout.split("\n").slice(0, -1));
    }
  }
  await Promise.all([50, 50, 50, 50].map(spawnAndKillWriters));
  appendEntries(sandbox, 1);
  const entries = sandbox.runAegis(["log", "--json"]).stdout.trim().split("\n").map((line) => JSON.parse(line));
  assertLogVerifies(sandbox, entries.length);
  const loggedCalls = new Set(entries.map(({ seq, call }) => `${seq} ${call}`));
  assert.ok(acknowledgedCalls.length > 100);
  assert.deepEqual(acknowledgedCalls.filter((entry) => !loggedCalls.has(entry)), []);
});

/** Starts a process that takes the append lock and is then stopped. Resolves to a function that kills it. */
async function holdLock(sandbox) {
  const lockHolder = sandbox.spawnProgram("flock", ["--no-fork", `${sandbox.log}.lock`, "sh", "-c", "echo held; exec sleep 600"]);
  await once(lockHolder.stdout, "data");
  lockHolder.kill("SIGSTOP");
  return () => lockHolder.kill("SIGKILL") && lockHolder.done;
}

test("a stopped process that holds the lock does not block the hooks, and the entries follow", needsFlock, async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  const releaseLock = await holdLock(sandbox);
  t.after(releaseLock);
  const gateway = sandbox.spawnProgram(process.execPath, buildScriptArgs(`const { afterToolCall, warnings } = createHooks();
    for (let index = 0; index < 500; index++) afterToolCall({ toolName: "t", toolCallId: String(index) }, {});
    setInterval(() => warnings.splice(0).forEach((text) => console.log(text)), 20);`));
  t.after(() => gateway.kill("SIGKILL"));
  await waitUntil("a warning", () => /another process holds .*\.lock/.test(gateway.output.stdout));
  assert.equal(sandbox.readEntries().length, 1);
  await releaseLock();
  await waitUntil("the recovery message", () => gateway.output.stdout.includes("being written again"));
  assert.deepEqual(sandbox.readEntries().slice(1).map((entry) => entry.call), Array.from({ length: 500 }, (_, index) => String(index)));
  assertLogVerifies(sandbox, 501);
});

test("entries that are still queued when a process exits are counted by the next", needsFlock, async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  const releaseLock = await holdLock(sandbox);
  t.after(releaseLock);
  const { stderr } = runScript(sandbox, 'const { afterToolCall } = createHooks(); for (let index = 0; index < 7; index++) afterToolCall({ toolName: "t" }, {});');
  assert.match(stderr, /7 entries are lost/);
  await releaseLock();
  appendEntries(sandbox, 1);
  appendEntries(sandbox, 1);
  assert.deepEqual(sandbox.readEntries().map(({ kind, count }) => count ?? kind), ["tool", 7, "tool", "tool"]);
  assert.match(runAegisJson(sandbox, ["verify"]).notes[0].message, /7 entries were lost/);
});

test("the decision on an install is not blocked by a held lock, and its entry follows", needsFlock, async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  const releaseLock = await holdLock(sandbox);
  t.after(releaseLock);
  const skillPath = sandbox.writeFile("notes/SKILL.md", "Takes notes.");
  assert.equal((await getAddon().evaluateInstall(openHandle({ stateDir: sandbox.state }, () => {}), "notes", skillPath)).decision, "allow");
  await releaseLock();
  await waitUntil("the entry", () => sandbox.readFile(sandbox.log).includes('"kind":"skill-install"'));
});

/** Runs `setupCode`, then `callCount` hooks on a tmpfs that `faultCommand` makes unwritable and `repairCommand` writable again. */
function runScriptOnFaultyDisk({ callCount, faultCommand, repairCommand, setupCode = "" }) {
  const sandbox = createSandbox();
  const code = `import { execSync } from "node:child_process"; import { setTimeout as sleep } from "node:timers/promises";
    const runShell = (command) => execSync(command, { cwd: process.env.HOME });
    runShell("mount -t tmpfs -o size=12m none .openclaw");
    const { afterToolCall, warnings } = createHooks();
    const recordCall = () => afterToolCall({ toolName: "t" }, {});
    ${setupCode}; runShell(${JSON.stringify(faultCommand)});
    for (let index = 0; index < ${callCount}; index++) recordCall();
    while (warnings.length === 0) await sleep(20);
    runShell(${JSON.stringify(repairCommand)});
    while (!warnings.at(-1).includes("again")) await sleep(20);
    console.log(JSON.stringify({ warnings, verdict: await log.verify(), text: fs.readFileSync(${JSON.stringify(sandbox.log)}, "utf8") }));`;
  const { status, stdout, stderr } = sandbox.runProgram("unshare", [...MOUNT_NAMESPACE_FLAGS, process.execPath, ...buildScriptArgs(code)]);
  assert.equal(status, 0, stderr);
  const { warnings, verdict, text } = JSON.parse(stdout);
  assert.ok(verdict.ok, JSON.stringify(verdict));
  return { warnings, entries: text.trim().split("\n").map((line) => JSON.parse(line)) };
}

const FULL_DISK = { setupCode: "recordCall()", faultCommand: "cat /dev/zero >.openclaw/filler 2>/dev/null || true", repairCommand: "rm .openclaw/filler" };

test("on a full disk the calls go on, the host's log says why, and the entries follow", needsMountNamespace, () => {
  const { warnings, entries } = runScriptOnFaultyDisk({ ...FULL_DISK, callCount: 100 });
  assert.match(warnings[0], /No space left on device.*free some space/);
  assert.deepEqual(entries.map((entry) => entry.kind), Array(101).fill("tool"));
});

test("entries that overflow the queue meanwhile are counted in a signed entry", needsMountNamespace, () => {
  const { entries } = runScriptOnFaultyDisk({ ...FULL_DISK, callCount: 10_100 });
  assert.equal(entries.at(-1).kind, "lost");
  assert.equal(entries.length - 1 + entries.at(-1).count, 10_101);
});

test("on a disk that is read-only from the start, the keys and the entries follow too", needsMountNamespace, () => {
  const { warnings, entries } = runScriptOnFaultyDisk({ callCount: 5, faultCommand: "mount -o remount,ro .openclaw", repairCommand: "mount -o remount,rw .openclaw" });
  assert.match(warnings[0], /Read-only file system/);
  assert.equal(entries.length, 5);
});
