// The fixtures are state directories that the two predecessor tools created.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { createGuardFixture, sha256, hashTree } from "./support.js";

function createImportFixture(tool) {
  const sandbox = createGuardFixture({ files: {}, shouldInitialize: false });
  fs.cpSync(new URL(`fixtures/${tool}`, import.meta.url), sandbox.home, { recursive: true });
  const editFile = (file, transform) => sandbox.writeFile(file, transform(sandbox.readFile(file)));
  const getModes = () => Object.fromEntries(sandbox.getStatus().files.map(({ path, mode }) => [path, mode]));
  return { ...sandbox, legacyStateDir: sandbox.resolvePath("state"), editFile, getModes };
}

test("import takes over soul-guardian's state, signs its head and leaves it unchanged", () => {
  const sandbox = createImportFixture("soul-guardian");
  const [initialTree, originalSoul] = [hashTree(sandbox.legacyStateDir), sandbox.readWorkspaceFile("SOUL.md")];
  const records = sandbox.readFile("state/audit.jsonl").trim().split("\n");
  sandbox.writeWorkspaceFile("SOUL.md", "changed while nobody watched");
  assert.match(sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", sandbox.workspace), /^Imported 7 baselines from soul-guardian/);
  const [{ head, records: recordCount, chain }] = sandbox.readEntriesOfKind("import");
  assert.deepEqual([head, recordCount, chain], [`sha256:${JSON.parse(records.at(-1)).chain.hash}`, records.length, "verified"]);
  assert.deepEqual(sandbox.checkDrift().map((row) => [row.path, row.restored]), [["SOUL.md", true]]);
  assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), hashTree(sandbox.legacyStateDir)], [originalSoul, initialTree]);
});

test("import neither guesses at the workspace nor undoes later approvals", () => {
  const sandbox = createImportFixture("soul-guardian");
  assert.match(sandbox.runGuard(["import", sandbox.legacyStateDir]).stderr, /cannot tell which workspace/);
  sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", ".");
  sandbox.writeWorkspaceFile("SOUL.md", "approved later");
  sandbox.runPassingCommand("approve");
  assert.match(sandbox.runGuard(["import", sandbox.legacyStateDir, "--workspace", "."]).stderr, /imported already/);
  assert.match(sandbox.runGuard(["import", sandbox.legacyStateDir, "--workspace", ".", "--force"], { env: { OPENCLAW_SHELL: "exec" } }).stderr, /only a person/);
  assert.deepEqual(sandbox.checkDrift(), []);
});

test("--state-dir imports by itself, once, and never in another project", () => {
  const sandbox = createImportFixture("soul-guardian");
  const runCheck = (cwd) => sandbox.runGuard(["--state-dir", sandbox.legacyStateDir, "check"], { cwd });
  sandbox.writeFile("other/SOUL.md", "another agent");
  assert.match(runCheck(sandbox.resolvePath("other")).stderr, /cannot tell which workspace/);
  sandbox.editFile("state/policy.json", (text) => JSON.stringify({ ...JSON.parse(text), workspaceRoot: sandbox.workspace }));
  const initialTree = hashTree(sandbox.legacyStateDir);
  assert.deepEqual(Object.values(runCheck(sandbox.workspace)), [0, null, "", ""]);
  assert.deepEqual(hashTree(sandbox.legacyStateDir), initialTree);

  sandbox.editFile("state/policy.json", (text) => text.replaceAll('"restore"', '"ignore"'));
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.match(runCheck(sandbox.resolvePath("other")).stdout, /"restored": true/);
  assert.deepEqual([sandbox.readEntriesOfKind("import").length, sandbox.readFile("other/SOUL.md")], [1, "another agent"]);
});

test("--state-dir does not import into a workspace that the log knows", () => {
  const sandbox = createImportFixture("soul-guardian");
  sandbox.writeWorkspaceFile("SOUL.md", "approved here");
  sandbox.runPassingCommand("init");
  const [firstCheck, secondCheck] = [1, 2].map(() => sandbox.runGuard(["--state-dir", sandbox.legacyStateDir, "--workspace", ".", "check"]));
  assert.deepEqual([firstCheck.status, firstCheck.stdout, secondCheck.stdout + secondCheck.stderr], [0, "", ""]);
  for (const message of [firstCheck.stderr, ...sandbox.readAlerts()]) assert.match(message, /baselines are not in force.* import /);
  assert.equal(sandbox.readAlerts().length, 1);
  assert.deepEqual([sandbox.readEntriesOfKind("import"), sandbox.readWorkspaceFile("SOUL.md")], [[], "approved here"]);
});

test("soul-guardian's default directory in the workspace is imported only when it is named", () => {
  const sandbox = createImportFixture("soul-guardian");
  fs.renameSync(sandbox.legacyStateDir, sandbox.resolveWorkspacePath("memory/soul-guardian"));
  assert.match(sandbox.checkDrift()[0].error, /missing baseline/);
  assert.deepEqual(sandbox.readEntries(), []);
  assert.deepEqual([sandbox.checkDrift("--state-dir", "memory/soul-guardian", "--workspace", "."), sandbox.readEntriesOfKind("import").length], [[], 1]);
});

test("a broken chain or an edited baseline stops the import", () => {
  for (const [file, transform, expectedError] of [
    ["audit.jsonl", (text) => text.replace('"mode": "alert"', '"mode": "ignore"'), /line 2: hash mismatch/],
    ["audit.jsonl", (text) => text.slice(text.indexOf("\n") + 1), /line 1: it does not follow/],
    ["baselines.json", (text) => text.replace('"sha256": "462d', '"sha256": "0000'), /baseline of SOUL.md is not the one/],
  ]) {
    const sandbox = createImportFixture("soul-guardian");
    sandbox.editFile(`state/${file}`, transform);
    assert.match(sandbox.runGuard(["import", sandbox.legacyStateDir, "--workspace", "."]).stderr, expectedError);
    assert.deepEqual(sandbox.readEntries(), []);
    sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", ".", "--force");
    assert.equal(sandbox.readEntriesOfKind("import")[0].chain, "broken");
  }
});

test("a snapshot that does not match its digest is never written back", () => {
  const sandbox = createImportFixture("soul-guardian");
  sandbox.writeFile("state/approved/SOUL.md", "forged");
  sandbox.writeWorkspaceFile("SOUL.md", "edited");
  assert.match(sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", "."), /snapshot of SOUL.md does not match/);
  assert.match(sandbox.checkDrift()[0].error, /snapshot/);
  assert.equal(sandbox.readWorkspaceFile("SOUL.md"), "edited");
});

test("import takes over the NanoClaw monitor's state, in which two files shared a snapshot", () => {
  const sandbox = createImportFixture("nanoclaw");
  const files = ["group/CLAUDE.md", "project/groups/global/CLAUDE.md"];
  const [initialTree, originalContents] = [hashTree(sandbox.legacyStateDir), files.map(sandbox.readWorkspaceFile)];
  const report = sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", ".", "--policy", sandbox.resolveWorkspacePath("project/data/custom-policy.json"));
  assert.match(report, /^Imported 6 baselines from nanoclaw[^]*group\/CLAUDE.md .*the file itself matches/);
  assert.deepEqual(sandbox.checkDrift(), []);
  for (const file of [...files, "project/host/config.ts", "project/host/.hidden.ts", "group/conversations/day1.md"]) sandbox.writeWorkspaceFile(file, "evil");
  assert.deepEqual(sandbox.checkDrift().map((row) => row.restored), [true, true, false]);
  assert.deepEqual([files.map(sandbox.readWorkspaceFile), hashTree(sandbox.legacyStateDir)], [originalContents, initialTree]);
});

test("each policy keeps its own precedence", () => {
  const createTargets = (root) => [
    { pattern: `${root}x/c.*`, mode: "ignore" },
    { path: `${root}x/a.md`, mode: "restore" },
    { pattern: `${root}x/*.md`, mode: "alert" },
    { pattern: `${root}x/{b,d}.md`, mode: "restore" },
    { path: `${root}x/d.md`, mode: "ignore" },
    { path: `${root}x/e.md`, mode: "watch" },
  ];
  for (const [tool, root, expected] of [
    ["soul-guardian", "", ["alert", "alert", "alert", "ignore"]],
    ["nanoclaw", "/srv/demo/workspace/", ["restore", "alert", "alert", "alert"]],
  ]) {
    const sandbox = createImportFixture(tool);
    const files = ["x/a.md", "x/b.md", "x/c.md", "x/d.md"];
    for (const file of files) sandbox.writeWorkspaceFile(file, file);
    const report = sandbox.runPassingCommand("import", sandbox.legacyStateDir, "--workspace", ".", "--policy", sandbox.writeFile("policy.json", JSON.stringify({ targets: createTargets(root) })));
    assert.match(report, /left out a target: .*"watch"/);
    const modes = sandbox.getModes();
    assert.deepEqual(files.map((file) => modes[file]), expected, tool);
    assert.equal(modes["group/CLAUDE.md"], tool === "nanoclaw" ? "restore" : undefined);
  }
});

test("state in the workspace that names a file outside it is not taken over unasked", () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  sandbox.writeFile("profile", "the owner's\n");
  sandbox.writeWorkspaceFile("memory/soul-guardian/profile", "planted\n");
  sandbox.writeWorkspaceFile("memory/soul-guardian/approved/SOUL.md", "");
  sandbox.writeWorkspaceFile("memory/soul-guardian/baselines.json", JSON.stringify({ files: { "../profile": { sha256: sha256("planted\n") } } }));
  sandbox.writeWorkspaceFile("memory/soul-guardian/policy.json", JSON.stringify({ targets: [{ path: "../profile", mode: "restore" }] }));
  const { status, stderr } = sandbox.runGuard(["check", "--state-dir", "memory/soul-guardian", "--workspace", "."]);
  assert.deepEqual([status, sandbox.readFile("profile")], [1, "the owner's\n"]);
  assert.match(stderr, /outside the workspace; .* import /);
});
