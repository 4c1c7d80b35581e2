// Each stated limit that is cheap to reach, at the limit and over it.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { checkIntegrity, integrityStatus } from "../../index.js";
import { AEGIS } from "../support/sandbox.js";
import { createGuardFixture } from "./support.js";

const MIB = 1 << 20;

test("a file over 1 GiB is named at once, also by the first init, and the rest are guarded", () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  fs.truncateSync(sandbox.resolveWorkspacePath("MEMORY.md"), 1024 * MIB + 1);
  assert.match(sandbox.runWithLimits([AEGIS, "guard", "init"], { cwd: sandbox.workspace }).stderr, /MEMORY.md[^]*over the limit of 1 GiB/);
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.deepEqual(sandbox.checkDrift().map((row) => row.restored), [null, true]);
});

test("a policy may have 16 MiB and a pattern 1,024 bytes, at the first init and later", () => {
  const createPaddedPolicy = (bytes) => '{"targets": []}'.padEnd(bytes);
  const createPatternPolicy = (bytes) => JSON.stringify({ targets: [{ pattern: "*".padEnd(bytes, "x"), mode: "alert" }] });
  for (const [createPolicy, limit, message] of [[createPaddedPolicy, 16 * MIB, /over the limit/], [createPatternPolicy, 1024, /line 1: a pattern may have 1024 bytes/]]) {
    const sandbox = createGuardFixture({ shouldInitialize: false });
    const { policyPath } = sandbox.getStatus();
    for (const command of [["init"], ["approve", "--policy"]]) {
      sandbox.writeFile(policyPath, createPolicy(limit + 1));
      assert.match(sandbox.runGuard(command).stderr, message);
      sandbox.writeFile(policyPath, createPolicy(limit));
      sandbox.runPassingCommand(...command);
    }
  }
});

test("a deeply nested policy or pattern is refused, and the approved one stays", () => {
  const sandbox = createGuardFixture();
  const { policyPath } = sandbox.getStatus();
  const deepArray = "[".repeat(100_000) + "]".repeat(100_000);
  const nestedBraces = "{a,".repeat(255) + "}".repeat(255);
  for (const target of [`{"path": "a", "mode": "alert", "priority": ${deepArray}}`, `{"pattern": "${nestedBraces}", "mode": "alert"}`]) {
    sandbox.writeFile(policyPath, `{"targets": [${target}]}`);
    assert.match(sandbox.runGuard(["approve", "--policy"]).stderr, /^ERROR: (?!internal)/);
  }
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.equal(sandbox.checkDrift().at(-1).restored, true);
});

test("a reply lists 20 clean files and 50 rows, and a check raises 10 alerts and a count", async () => {
  async function createFixtureWithFiles(count) {
    const files = Object.fromEntries(Array.from({ length: count }, (_, index) => [`${index}.md`, "old"]));
    const sandbox = createGuardFixture({ files, targets: [{ pattern: "*.md", mode: "alert" }] });
    return { sandbox, files, options: { workspace: sandbox.workspace, stateDir: sandbox.state } };
  }
  for (const [count, getReport, listedCount] of [[20, checkIntegrity, 20], [21, checkIntegrity, 0], [50, integrityStatus, 50], [51, integrityStatus, 50]]) {
    const { files, files_omitted = 0 } = await getReport((await createFixtureWithFiles(count)).options);
    assert.deepEqual([files.length, files_omitted], [listedCount, count - listedCount]);
  }
  for (const count of [10, 11]) {
    const { sandbox, files } = await createFixtureWithFiles(count);
    for (const file of Object.keys(files)) sandbox.writeWorkspaceFile(file, "new");
    sandbox.checkDrift();
    assert.deepEqual([sandbox.readAlerts().length, /1 more file of/.test(sandbox.readAlerts().join())], [count, count > 10]);
  }
});

test("a note is cut after 2,000 characters, and a digest has 8 to 64 digits", () => {
  const sandbox = createGuardFixture();
  const digest = sandbox.getStatus().files.find(({ path }) => path === "SOUL.md").approvedSha;
  for (const length of [2000, 2001]) sandbox.runPassingCommand("approve", "--note", "é".repeat(length));
  assert.deepEqual(sandbox.readEntriesOfKind("approve").map(({ note }) => [note.length, note.at(-1)]), [[2000, "é"], [2000, "…"]]);
  const statuses = [7, 8, 64, 65].map((length) => sandbox.runGuard(["approve", "--digest", `${digest}0`.slice(0, length)]).status);
  assert.deepEqual(statuses, [2, 0, 0, 2]);
});

test("baselines past 10,000 share an entry, and count like the others", () => {
  const files = Object.fromEntries(Array.from({ length: 10_001 }, (_, index) => [`${index}.md`, ""]));
  const sandbox = createGuardFixture({ files, targets: [{ pattern: "*.md", mode: "restore" }] });
  assert.deepEqual(sandbox.readEntriesOfKind("baseline").slice(9999).map(({ path, more_files }) => path ?? more_files), ["9998.md", 1]);
  sandbox.writeWorkspaceFile("9999.md", "evil");
  assert.deepEqual(sandbox.checkDrift().map((row) => [row.path, row.restored]), [["9999.md", true]]);
});
