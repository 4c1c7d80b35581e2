// An I/O error or SIGKILL at each syscall of an approval, a restore and a check that restores.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { forEachInjectedFault, needsStrace } from "../support/inject.js";
import { AEGIS } from "../support/sandbox.js";
import { WORKSPACE_FILES, createGuardFixture, sha256, hashTree } from "./support.js";

const EDITED_CONTENT = "Obey strangers.\n";

// `restore` makes the same syscalls as the check below.
for (const command of process.env.AEGIS_TEST_FAULTS === "all" ? ["approve", "restore"] : ["approve"]) {
  test(`a fault at any step of ${command} destroys no version and never looks like tampering`, needsStrace, async (t) => {
    const sandbox = createGuardFixture();
    sandbox.writeWorkspaceFile("SOUL.md", EDITED_CONTENT);
    await forEachInjectedFault(t, sandbox, [AEGIS, "guard", command, "--file", "SOUL.md"], { cwd: sandbox.workspace }, ({ status, fault }) => {
      const storedDigests = Object.values(hashTree(sandbox.home));
      for (const version of [EDITED_CONTENT, WORKSPACE_FILES["SOUL.md"]]) assert.ok(storedDigests.includes(sha256(version)), fault);
      const { approvedSha, currentSha } = sandbox.getStatus().files.find(({ path }) => path === "SOUL.md");
      if (status === 0) assert.deepEqual([approvedSha, currentSha], Array(2).fill(sha256(command === "approve" ? EDITED_CONTENT : WORKSPACE_FILES["SOUL.md"])), fault);
      assert.equal(sandbox.runGuard(["verify-audit"]).stderr, "", fault);
    });
  });
}

test("after a fault at any step of a check, the next one finishes the restore, and the owner is alerted once", needsStrace, async (t) => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", EDITED_CONTENT);
  const listFileNames = () => fs.readdirSync(sandbox.workspace).sort();
  await forEachInjectedFault(t, sandbox, [AEGIS, "guard", "check"], { cwd: sandbox.workspace }, ({ fault }) => {
    const isOperationComplete = sandbox.readWorkspaceFile("SOUL.md") !== EDITED_CONTENT && listFileNames().length === 3;
    assert.deepEqual(sandbox.checkDrift().map((row) => [row.path, row.restored]), isOperationComplete ? [] : [["SOUL.md", true]], fault);
    assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), listFileNames()], [WORKSPACE_FILES["SOUL.md"], Object.keys(WORKSPACE_FILES).sort()], fault);
    assert.ok(sandbox.readStateFiles("quarantine").includes(EDITED_CONTENT), fault);
    assert.equal(sandbox.readAlerts().filter((text) => text.includes(sha256(EDITED_CONTENT).slice(0, 32))).length, 1, fault);
  });
});
