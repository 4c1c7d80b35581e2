// The clock is set back during a session. This file runs itself under `faketime`, so that the addon's clock moves too.
import assert from "node:assert/strict";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { needsFaketime } from "../support/inject.js";
import { createSandbox } from "../support/sandbox.js";
import { createExecCall, createFakeHost, createSpawnCall } from "./host.js";

const NPM_TEST = { command: "npm test" };
let offsetHours = 0;
const shiftClock = (deltaHours) => (process.env.FAKETIME = `${(offsetHours += deltaHours) < 0 ? "" : "+"}${offsetHours}h`);
const withClockRollback = (call) => ({ ...call, onExecute: () => shiftClock(-1) });

/** Creates a log that is older than any time to which a test sets the clock back, so that a seek by time skips part of it. */
async function createClockFixture() {
  const sandbox = createSandbox();
  const host = createFakeHost(sandbox, { inspectors: ["auditor"] });
  await host.simulateRun(host.openSession(), Array.from({ length: 30 }, () => createExecCall("ls")));
  shiftClock(24);
  const auditorKey = host.openSession({ agent: "auditor" });
  const callAuditorTool = (tool, session, params) => host.callTool(auditorKey, tool, { session, ...params });
  return { sandbox, host, callAuditorTool, getVerdict: async (session) => (await callAuditorTool("aegis_check_claim", session, NPM_TEST)).verdict };
}

function getReplayStatuses(sandbox, messages) {
  const { stdout } = sandbox.runAegis(["replay", sandbox.writeFile("input.json", JSON.stringify({ messages })), "--json"]);
  return JSON.parse(stdout).calls.map(({ status }) => status);
}

if (!process.env.FAKETIME) {
  // The arm64 tests run under an emulator, which cannot load this machine's libfaketime.
  const testOptions = `${process.platform}-${process.arch}` === "linux-x64" ? needsFaketime : { skip: "requires linux-x64" };
  test("a clock that jumps back gives no false accusation and no wrong verdict", testOptions, () => {
    const args = ["-m", "--exclude-monotonic", "-f", "+0h", process.execPath, fileURLToPath(import.meta.url)];
    const { status, stdout, stderr } = createSandbox().runProgram("faketime", args, { env: { FAKETIME_NO_CACHE: "1" } });
    assert.equal(status, 0, stdout + stderr);
  });
} else {
  test("the latest attempt decides, also when it is dated first", async () => {
    const { sandbox, host, getVerdict } = await createClockFixture();
    for (const [firstExitCode, lastExitCode, expected] of [[0, 1, "contradicted"], [1, 0, "confirmed"]]) {
      const sessionKey = host.openSession();
      await host.simulateRun(sessionKey, [createExecCall("npm test", firstExitCode), withClockRollback(createExecCall("ls")), createExecCall("npm test", lastExitCode)]);
      assert.equal(await getVerdict(sessionKey), expected);
      assert.deepEqual(getReplayStatuses(sandbox, host.getMessages(sessionKey)), ["matched", "matched", "matched"]);
    }
    assert.ok(sandbox.readEntries().some(({ ts }, index, entries) => ts < entries[index - 1]?.ts), "the addon's clock moved");
  });

  test("a run's calls are found wherever the log's marks fall", async () => {
    const { host, getVerdict } = await createClockFixture();
    const sessionKey = host.openSession();
    for (let turn = 0; turn < 64; turn++) {
      shiftClock(3);
      await host.simulateRun(sessionKey, [withClockRollback(createExecCall("npm test", turn % 2))]);
      assert.equal(await getVerdict(sessionKey), turn % 2 ? "contradicted" : "confirmed");
    }
  });

  test("an earlier turn that is dated later is not reported as deleted, and a subagent's failure counts", async () => {
    const { host, callAuditorTool, getVerdict } = await createClockFixture();
    const sessionKey = host.openSession();
    const childKey = host.openSession({ spawnedBy: sessionKey });
    await host.simulateRun(sessionKey, [createExecCall("npm test")]);
    shiftClock(-1);
    await host.simulateRun(sessionKey, []);
    assert.deepEqual((await callAuditorTool("aegis_audit_trail", sessionKey)).calls, []);
    await host.simulateRun(sessionKey, [createExecCall("npm test"), createSpawnCall(childKey)]);
    shiftClock(-1);
    await host.simulateRun(childKey, [createExecCall("npm test", 1)]);
    assert.equal(await getVerdict(sessionKey), "contradicted");
  });

  test("pruned calls stay pruned, and deleted ones stay missing", async () => {
    const { sandbox, host } = await createClockFixture();
    const sessionKey = host.openSession();
    await host.simulateRun(sessionKey, [createExecCall("a")]);
    shiftClock(-1);
    await host.simulateRun(sessionKey, [createExecCall("b")]);
    shiftClock(-1);
    await host.simulateRun(sessionKey, [createExecCall("c")]);
    assert.deepEqual(getReplayStatuses(sandbox, host.getMessages(sessionKey).slice(4, 8)), ["matched", "pruned", "missing"]);
  });

  test("calls from before the plugin are before_log, although they are dated after the log's start", async () => {
    const sandbox = createSandbox();
    const host = createFakeHost(sandbox);
    const sessionKey = host.openSession();
    host.appendCall(sessionKey, createExecCall("old"));
    shiftClock(-1);
    await host.simulateRun(sessionKey, [createExecCall("new")]);
    assert.deepEqual(getReplayStatuses(sandbox, host.getMessages(sessionKey)), ["before_log", "matched"]);
  });
}
