// A clock that jumps back, and state that is restored from a backup.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { needsFaketime } from "../support/inject.js";
import { AEGIS, ROOT } from "../support/sandbox.js";
import { WORKSPACE_FILES, createGuardFixture, sha256, hashTree } from "./support.js";

/** Runs Node with its clock moved by `offset`. Files keep their real times. */
function runNodeWithClockOffset(sandbox, offset, args) {
  const env = { NO_FAKE_STAT: "1", FAKETIME_DONT_FAKE_MONOTONIC: "1" };
  return sandbox.runProgram("faketime", ["-m", "-f", offset, process.execPath, ...args], { cwd: sandbox.workspace, env });
}

test("after the clock has gone back, changes are still found, approved and brought back in order", needsFaketime, () => {
  const sandbox = createGuardFixture();
  const runGuardWithDayOffset = (...args) => runNodeWithClockOffset(sandbox, "+1d", [AEGIS, "guard", ...args]).status;
  sandbox.writeWorkspaceFile("MEMORY.md", "first\n");
  assert.deepEqual([runGuardWithDayOffset("check"), runGuardWithDayOffset("approve", "--all")], [2, 0]);
  for (const text of ["second\n", "third\n"]) {
    sandbox.writeWorkspaceFile("MEMORY.md", text);
    assert.equal(sandbox.checkDrift().length, 1);
  }
  sandbox.runPassingCommand("restore", "--file", "MEMORY.md", "--to", "previous");
  assert.equal(sandbox.readWorkspaceFile("MEMORY.md"), "second\n");
  sandbox.runPassingCommand("approve", "--all");
  assert.deepEqual(sandbox.checkDrift(), []);
  sandbox.runPassingCommand("verify-audit");
});

test("a snapshot that is deleted after the clock has gone back is reported at once", () => {
  const sandbox = createGuardFixture({ targets: [{ pattern: "*.md", mode: "restore" }] });
  const { baselinesPath, files } = sandbox.getStatus();
  const nextDayDate = new Date(Date.now() + 86_400_000);
  fs.utimesSync(baselinesPath, nextDayDate, nextDayDate);
  fs.rmSync(files[0].approvedSnapshot);
  assert.match(sandbox.checkDrift()[0].error, /made again/);
});

test("a call whose timestamp recurs after a clock change is not named as a cause", needsFaketime, () => {
  const sandbox = createGuardFixture();
  const startScript = `import { openLog } from ${JSON.stringify(`${ROOT}/index.js`)}; openLog().start({ tool: "exec", args: {} });`;
  const startCall = (offset) => assert.equal(runNodeWithClockOffset(sandbox, offset, ["--input-type=module", "-e", startScript]).status, 0);
  startCall("+0");
  sandbox.writeWorkspaceFile("SOUL.md", "by hand");
  startCall("-2h");
  sandbox.checkDrift();
  assert.match(sandbox.readEntriesOfKind("drift")[0].cause, /^(unknown|none)$/);
});

for (const [description, shouldClearState] of [["in place of the state directory", true], ["over the state directory", false]]) {
  test(`yesterday's backup, put ${description}, makes today's approvals changes again and destroys nothing`, () => {
    const sandbox = createGuardFixture();
    fs.cpSync(sandbox.state, sandbox.resolvePath("backup"), { recursive: true });
    for (const text of ["this morning\n", "this evening\n"]) {
      sandbox.writeWorkspaceFile("SOUL.md", text);
      sandbox.runPassingCommand("approve");
    }
    if (shouldClearState) fs.rmSync(sandbox.state, { recursive: true });
    fs.cpSync(sandbox.resolvePath("backup"), sandbox.state, { recursive: true });

    assert.deepEqual(sandbox.checkDrift().map((row) => [row.path, row.restored, row.error]), [["SOUL.md", true, null]]);
    assert.equal(sandbox.readWorkspaceFile("SOUL.md"), WORKSPACE_FILES["SOUL.md"]);
    assert.equal(Object.values(hashTree(sandbox.state)).includes(sha256("this morning\n")), !shouldClearState);
    sandbox.runPassingCommand("approve");
    assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), sandbox.checkDrift()], ["this evening\n", []]);
    sandbox.runPassingCommand("verify-audit");
  });
}

test("yesterday's guard directory under today's log approves nothing, and a reset keeps its versions", () => {
  const sandbox = createGuardFixture();
  const { stateDir } = sandbox.getStatus();
  fs.cpSync(stateDir, sandbox.resolvePath("backup"), { recursive: true });
  sandbox.writeWorkspaceFile("SOUL.md", "today\n");
  sandbox.runPassingCommand("approve");
  fs.rmSync(stateDir, { recursive: true });
  fs.cpSync(sandbox.resolvePath("backup"), stateDir, { recursive: true });
  assert.match(sandbox.checkDrift()[0].error, /nothing counts as approved/);
  sandbox.runPassingCommand("init", "--reset");
  assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), sandbox.checkDrift()], ["today\n", []]);
  assert.ok(Object.values(hashTree(stateDir)).includes(sha256(WORKSPACE_FILES["SOUL.md"])));
});
