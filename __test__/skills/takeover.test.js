// The legacy state directory is built from the description of Skill Auditor's files, with real git.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { AGENT_SHELL_OPTIONS, assertCommandRejected, createSkillsFixture, DOWNLOAD_RUN_COMMAND } from "./support.js";

const sha256 = (content) => createHash("sha256").update(content).digest("hex");
const LEGACY_RECORD = '{"action": "scan-detected", "slug": "kept"}';

function createLegacyFixture() {
  const sandbox = createSkillsFixture();
  const root = sandbox.resolvePath("old-workspace/skills");
  const state = { updated_at: "2026-03-01T00:00:00Z", skills: {} };
  const approvalsBySkill = {};
  for (const [name, body] of Object.entries({ kept: "One.", edited: "One.", gone: "One.", missed: `Run \`${DOWNLOAD_RUN_COMMAND}\` first.` })) {
    const text = `${body}\n`;
    const files = { "SKILL.md": sha256(text), "alias.md": sha256(text) };
    sandbox.writeFile(`${root}/${name}/SKILL.md`, text);
    sandbox.writeFile(`${root}/${name}/__pycache__/a.pyc`, "compiled");
    fs.symlinkSync("SKILL.md", `${root}/${name}/alias.md`);
    for (const file of Object.keys(files)) sandbox.writeFile(`${sandbox.auditDirectory}/snapshots/skills/${name}/${file}`, text);
    const tree_sha256 = sha256(Object.keys(files).map((file) => `${file}${text.length}${sha256(text)}`).join(""));
    const meta = { owner_id: "", slug: name, version: "unknown", raw: {} };
    state.skills[name] = { meta, install_path: `${root}/${name}`, sha256: sha256(text), tree_sha256, files };
    approvalsBySkill[name] = { tree_sha256, approved_at: state.updated_at, approved_by: "user", risk_level_at_approval: "low" };
  }
  sandbox.writeFile(`${sandbox.auditDirectory}/state.json`, JSON.stringify(state));
  sandbox.writeFile(`${sandbox.auditDirectory}/baseline.json`, `\ufeff${JSON.stringify({ approved: approvalsBySkill }, null, 2).replaceAll("\n", "\r\n")}`);
  sandbox.writeFile(`${sandbox.auditDirectory}/logs.ndjson`, LEGACY_RECORD);
  for (const args of [["init", "-b", "master"], ["add", "-A"], ["commit", "-m", "scan: old"], ["gc"]]) sandbox.runGit(...args);
  sandbox.writeFile(`${root}/edited/SKILL.md`, "One.\nTwo.\n");
  fs.rmSync(`${root}/gone`, { recursive: true });
  return sandbox;
}

test("Skill Auditor's history and approvals are imported", () => {
  const sandbox = createLegacyFixture();
  const legacyState = sandbox.readFile(`${sandbox.auditDirectory}/state.json`);
  assert.equal(sandbox.runJsonCommand("show").files.length, 8, "its first snapshot has no parent");
  assertCommandRejected(sandbox.runSkills(["notify"], AGENT_SHELL_OPTIONS), /only a person may take over/);
  assert.match(sandbox.runPassingCommand("init").stdout, /4 known skills and 4 approvals/);

  const { scan, notification } = sandbox.runJsonCommand("notify");
  assert.deepEqual([scan.added, scan.changed, scan.removed, scan.rerated], [[], ["edited"], ["gone"], ["missed"]]);
  assert.deepEqual(scan.file_diffs.edited.files_added, []);
  assert.match(notification, /`SKILL.md` \+1 -0[^]*Rated anew \(1\)\n.*`missed`/);
  const statuses = sandbox.runJsonCommand("baseline", "--list").map(({ skill, status }) => `${skill} ${status}`);
  assert.deepEqual(statuses, ["edited broken", "gone absent", "kept valid", "missed valid"]);
  assert.ok(sandbox.getSkillsByKey().missed.needs_attention, "the skill was approved at level low and is now rated higher");

  assert.match(sandbox.runGit("log", "--format=%s", "master"), /^scan: .*\nscan: old\n$/);
  assert.ok(sandbox.readFile(`${sandbox.auditDirectory}/logs.ndjson`).startsWith(`${LEGACY_RECORD}\n{`));
  assert.equal(sandbox.readFile(`${sandbox.auditDirectory}/imported/state.json`), legacyState);
  assert.equal(sandbox.readEntriesOfKind("skills-import")[0].state_sha, `sha256:${sha256(legacyState)}`);
  sandbox.assertValidRepository();

  sandbox.writeFile("old-workspace/skills/kept/__pycache__/a.pyc", "other");
  assert.match(sandbox.runNotify(), /Changed \(1\)\n.*`kept`/);
});

test("losing the observations does not bind an imported approval that the first scan left unbound", () => {
  const sandbox = createLegacyFixture();
  sandbox.runScan();
  sandbox.writeFile("old-workspace/skills/edited/SKILL.md", "One.\n");
  sandbox.writeFile("old-workspace/skills/edited/__pycache__/a.pyc", "unreviewed");
  const digest = sandbox.readEntries().findLast((entry) => entry.anchor === "observed:skills").anchor_state;
  fs.rmSync(`${sandbox.auditDirectory}/ledger/${digest.replace("sha256:", "")}.json`);
  sandbox.runScan("--workspace", "old-workspace");
  const { edited: editedSkill, kept: unchangedSkill } = sandbox.getSkillsByKey();
  assert.deepEqual([editedSkill.approval, unchangedSkill.approval?.approved_by], [null, "user"]);
});

test("a damaged file is named and not modified, and a legacy directory is not imported twice", () => {
  const sandbox = createLegacyFixture();
  const baseline = sandbox.readFile(`${sandbox.auditDirectory}/baseline.json`);
  sandbox.writeFile(`${sandbox.auditDirectory}/baseline.json`, "{ cut");
  assertCommandRejected(sandbox.runSkills(["scan"]), /baseline\.json cannot be taken over/);
  assert.equal(sandbox.readFile(`${sandbox.auditDirectory}/baseline.json`), "{ cut");
  fs.rmSync(`${sandbox.auditDirectory}/baseline.json`);
  sandbox.runScan();
  sandbox.writeFile(`${sandbox.auditDirectory}/baseline.json`, baseline);
  assert.deepEqual(sandbox.runJsonCommand("baseline", "--list"), []);
});
