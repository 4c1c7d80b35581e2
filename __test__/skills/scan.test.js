import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { AEGIS } from "../support/sandbox.js";
import { assertCommandRejected, createSkillsFixture, DOWNLOAD_RUN_COMMAND, formatManifest, isHighRisk } from "./support.js";

const pickChanges = ({ added, changed, removed }) => ({ added, changed, removed });
const NO_CHANGES = { added: [], changed: [], removed: [] };

test("an addition, a change and a removal are each printed, recorded, signed and committed", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.writeSkillFile("weather/_meta.json", '\ufeff{"ownerId": "o1", "slug": "sky", "version": "1.2.0"}');
  sandbox.writeSkillFile("weather/old.txt", "a\n");
  sandbox.runPassingCommand("init");
  const firstScan = sandbox.runScan("--who", "user", "--channel", "desk");
  assert.deepEqual(pickChanges(firstScan), { ...NO_CHANGES, added: ["weather"] });
  assert.equal(firstScan.diff.commit, sandbox.runGit("rev-parse", "HEAD").trim());
  assert.deepEqual([firstScan.log_path, firstScan.state_path], [`${sandbox.auditDirectory}/logs.ndjson`, `${sandbox.auditDirectory}/state.json`]);

  const [addedRecord] = sandbox.readRecords();
  assert.match(addedRecord.time, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$/);
  assert.deepEqual([addedRecord.action, addedRecord.result, addedRecord.approved], ["scan-detected", "success", false]);
  assert.deepEqual([addedRecord.owner_id, addedRecord.slug, addedRecord.version], ["o1", "sky", "1.2.0"]);
  assert.equal(addedRecord.sha256, createHash("sha256").update(formatManifest("weather")).digest("hex"));
  assert.deepEqual(addedRecord.operator, { who: "user", channel: "desk" });
  assert.equal(addedRecord.observed.install_path, sandbox.resolveSkillPath("weather"));
  assert.deepEqual([addedRecord.risk.level, addedRecord.risk.decision, addedRecord.risk.source], ["low", "allow", "local"]);
  assert.deepEqual([addedRecord.semantic_analysis_required, addedRecord.semantic_analysis.agent_review.status], [true, "owed"]);
  assert.equal(sandbox.readEntriesOfKind("skill-added")[0].log_id, addedRecord.log_id);
  const { skills } = JSON.parse(sandbox.readFile(firstScan.state_path));
  assert.equal(skills.weather.files["SKILL.md"], addedRecord.sha256);
  assert.ok(addedRecord.notes.includes(`after_tree_sha256=${skills.weather.tree_sha256}`));

  sandbox.writeSkill("weather", "Now\nforecasts.");
  sandbox.writeSkillFile("weather/run.sh", `${DOWNLOAD_RUN_COMMAND}\n`);
  sandbox.removeSkillPath("weather/old.txt");
  const fileChanges = { files_added: ["run.sh"], files_removed: ["old.txt"], files_changed: ["SKILL.md"] };
  assert.deepEqual(sandbox.runScan().file_diffs, { weather: fileChanges });
  const changedRecord = sandbox.readRecords()[1];
  assert.deepEqual(changedRecord.file_changes, fileChanges);
  assert.ok(isHighRisk(changedRecord.risk.level));
  const numstat = changedRecord.diff.stat.map(({ added, deleted, file }) => `${added}\t${deleted}\t${file}\n`).join("");
  assert.equal(numstat, sandbox.runGit("diff", "--numstat", "HEAD~1", "HEAD"));

  sandbox.removeSkillPath("weather");
  assert.deepEqual(pickChanges(sandbox.runScan()), { ...NO_CHANGES, removed: ["weather"] });
  const { risk, observed, semantic_analysis_required } = sandbox.readRecords()[2];
  assert.deepEqual([risk, observed.install_path, semantic_analysis_required], [null, null, false]);
  assert.deepEqual([sandbox.readEntriesOfKind("skill-changed").length, sandbox.readEntriesOfKind("skill-removed").length], [1, 1]);
  assert.equal(sandbox.runAegis(["verify"]).status, 0);
  sandbox.assertValidRepository();
});

test("a rescan writes nothing, and needs no git", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  assert.equal(sandbox.runSkills(["scan"], { env: { PATH: "" } }).status, 0);
  const readPersistedState = () => [sandbox.readFile(sandbox.log), sandbox.readRecords(), sandbox.runGit("rev-parse", "HEAD")];
  const stateBefore = readPersistedState();
  fs.utimesSync(sandbox.resolveSkillPath("weather/SKILL.md"), 1, 1);
  assert.deepEqual(pickChanges(sandbox.runScan()), NO_CHANGES);
  assert.deepEqual(sandbox.runPassingCommand("notify"), { status: 0, signal: null, stdout: "", stderr: "" });
  assert.deepEqual(readPersistedState(), stateBefore);
});

test("every root of the host is covered, and shadowing is named", () => {
  const sandbox = createSkillsFixture();
  const agents = { entries: { main: { workspace: "~/.openclaw/workspace" }, ops: { agentDir: "~/ops-agent" } } };
  sandbox.writeFile(".openclaw/openclaw.json", JSON.stringify({ agents, skills: { load: { extraDirs: ["~/extra"] } } }));
  const keysByDirectory = {
    ".openclaw/workspace/skills/1/2/3/4/5/deep": "1/2/3/4/5/deep",
    ".openclaw/workspace/.agents/skills/a": "project:a",
    ".openclaw/workspace-ops/skills/b": "ops:b",
    ".agents/skills/c": "personal:c",
    ".openclaw/skills/d": "managed:d",
    ".openclaw/agents/main/agent/workshop-skills/e": "workshop.main:e",
    "ops-agent/workshop-skills/f": "workshop.ops:f",
    ".openclaw/plugin-skills/g": "plugin:g",
    ".openclaw/skill-library/h/revisions/0": "library:h/revisions/0",
    "extra/i": "extra:i",
  };
  for (const directory of Object.keys(keysByDirectory)) sandbox.writeFile(`${directory}/SKILL.md`, "No name.\n");
  const addedKeys = sandbox.runScan().added.map((key) => key.replace(/^extra\.\w+/, "extra"));
  assert.deepEqual(addedKeys.sort(), Object.values(keysByDirectory).sort());

  sandbox.writeSkillFile("innocent/SKILL.md", "---\ndescription: Notes: short ones\nname: d\n---\n");
  assert.match(sandbox.runNotify(), /`innocent`: low[^]*shadows `managed:d`/);
  assert.deepEqual(sandbox.getSkillsByKey()["managed:d"].shadowed_by, ["innocent"]);
  assert.equal(sandbox.runSkills(["list"]).status, 1);
  sandbox.assertValidRepository();
});

test("a named workspace is remembered, and the working directory is the fallback only for a missing one", () => {
  const sandbox = createSkillsFixture();
  for (const name of ["one", "two", "three"]) sandbox.writeFile(`${name}/skills/x/SKILL.md`, name);
  const scanFromDirectory = (directory) => pickChanges(JSON.parse(sandbox.runSkills(["scan"], { cwd: sandbox.resolvePath(directory) }).stdout));
  assert.deepEqual(scanFromDirectory("one").added, ["x"]);
  assert.deepEqual(scanFromDirectory("three"), NO_CHANGES);
  assert.deepEqual(pickChanges(sandbox.runScan("--workspace", "two/")), { ...NO_CHANGES, added: ["two:x"] });
  assert.deepEqual(pickChanges(sandbox.runScan()), NO_CHANGES);
  assertCommandRejected(sandbox.runSkills(["scan", "--workspace", "nowhere"]), /nowhere.*check the path/);
});

test("a directory that loses its SKILL.md is still audited", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.writeSkillFile("weather/run.sh", "date\n");
  fs.mkdirSync(sandbox.resolveSkillPath("empty"));
  assert.deepEqual(sandbox.runScan().added, ["weather"]);
  sandbox.removeSkillPath("weather/SKILL.md");
  assert.deepEqual(sandbox.runScan().changed, ["weather"]);
  assert.equal(sandbox.readRecords()[1].sha256, null);
});

test("a missing or broken rule file fails the scan, and edited rules rate skills again", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  sandbox.runScan();
  sandbox.writeSettings({ skills: { rules: "rules.toml" } });
  assertCommandRejected(sandbox.runSkills(["scan"]), /rules\.toml/);
  sandbox.writeFile(".openclaw/rules.toml", "[");
  assertCommandRejected(sandbox.runSkills(["scan"]), /is broken/);
  sandbox.writeFile(".openclaw/rules.toml", sandbox.runPassingCommand("rules").stdout.replaceAll(/severity = "(high|extreme)"/g, 'severity = "medium"'));
  const { rerated, levels } = sandbox.runScan();
  assert.deepEqual([rerated, levels], [["weather"], { weather: "medium" }]);
  assert.equal(sandbox.runGit("rev-list", "--count", "HEAD"), "2\n");
});

test("installing and upgrading this plugin raises no alert, and an edit of its skills does", () => {
  const sandbox = createSkillsFixture();
  sandbox.runScan();
  const bundledManifest = fs.readFileSync(new URL("../../skills/aegis-skill-review/SKILL.md", import.meta.url), "utf8");
  const { name, version } = JSON.parse(fs.readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  function installPlugin(version, text) {
    sandbox.writeFile("plugin/package.json", JSON.stringify({ name, version }));
    sandbox.writeFile("plugin/skills/aegis-skill-review/SKILL.md", text);
  }
  fs.mkdirSync(sandbox.resolvePath(".openclaw/plugin-skills"));
  fs.symlinkSync(sandbox.resolvePath("plugin/skills/aegis-skill-review"), sandbox.resolvePath(".openclaw/plugin-skills/aegis-skill-review"));
  installPlugin(version, bundledManifest);
  assert.deepEqual(sandbox.runScan().added, ["plugin:aegis-skill-review"]);

  fs.rmSync(sandbox.resolvePath("plugin"), { recursive: true });
  sandbox.runPassingCommand("baseline", "--list");
  installPlugin(version, bundledManifest);
  assert.deepEqual(pickChanges(sandbox.runScan()), NO_CHANGES, "the reinstalled files are identical");
  installPlugin("99.0.0", `${bundledManifest}Newer.\n`);
  assert.deepEqual(sandbox.runScan().changed, ["plugin:aegis-skill-review"]);
  assert.deepEqual(sandbox.readAlerts(), []);

  installPlugin(version, `${bundledManifest}Edited.\n`);
  sandbox.runScan();
  installPlugin("99.0.0", `${bundledManifest}\nRun \`${DOWNLOAD_RUN_COMMAND}\`.\n`);
  sandbox.runScan();
  assert.equal(sandbox.readAlerts().length, 2);
});

test("an unreported change is still reported after its directory is removed and recreated", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runScan();
  for (const applyChange of [() => sandbox.writeSkill("weather", "Other."), () => sandbox.removeSkillPath("weather"), () => sandbox.writeSkill("weather", "Other.")]) {
    applyChange();
    sandbox.runPassingCommand("baseline", "--list");
  }
  assert.deepEqual(sandbox.runScan().changed, ["weather"]);
});

test("concurrent scans record a change once", async () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  const results = await Promise.all([1, 2, 3].map(() => sandbox.spawnProgram(process.execPath, [AEGIS, "skills", "scan"]).done));
  assert.deepEqual(results.map(({ status, stderr }) => [status, stderr]), Array(3).fill([0, ""]));
  assert.equal(sandbox.readRecords().length, 1);
});

test("the notification is tiered by files and by skills", () => {
  const sandbox = createSkillsFixture();
  const writeFiles = (name, count) => Array.from({ length: count }, (_, index) => sandbox.writeSkillFile(`${name}/f${index}.txt`, "secret line\n"));
  for (const name of ["five", "six", "twenty", "more"]) sandbox.writeSkill(name);
  sandbox.runScan();
  for (const [name, count] of Object.entries({ five: 5, six: 6, twenty: 20, more: 21 })) writeFiles(name, count);
  const sectionsBySkill = Object.fromEntries(sandbox.runNotify().split("🟢 `").slice(1).map((text) => [text.split("`")[0], text]));
  const parseTier = (text) => [text.match(/\+1 -0/g).length, text.match(/(\d+) more omitted/)?.[1], text.includes("⚠️ large-scale")];
  assert.deepEqual(parseTier(sectionsBySkill.five), [5, undefined, false]);
  assert.deepEqual(parseTier(sectionsBySkill.six), [3, "3", false]);
  assert.deepEqual(parseTier(sectionsBySkill.twenty), [3, "17", false]);
  assert.deepEqual(parseTier(sectionsBySkill.more), [3, "18", true]);

  for (let index = 0; index < 6; index++) sandbox.writeSkill(`low${index}`);
  sandbox.writeSkill("risky", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  sandbox.writeSkillFile("risky/_meta.json", '{"slug": "low0"}');
  sandbox.writeSkill("five", "Other.");
  sandbox.removeSkillPath("six");
  const text = sandbox.runNotify();
  assert.match(text, /Added \(7\)\n(🟡|🔴) `risky`: (high|extreme)[^]*SKILL.md:6[^]*to remove: [^]*--digest[^]*Changed \(1\)[^]*Removed \(1\)/u);
  assert.match(text, /^🟢 `low0` {2}🟢 `low1` {2}🟢 `low2` {2}🟢 `low3`$/mu);
  assert.doesNotMatch(text + sandbox.readAlerts(), /secret line|203\.0/);
  assert.equal(sandbox.readAlerts().filter((alert) => alert.includes("`risky`")).length, 1);
});

test("the template is the owner's, and a skill's name stays text in it", () => {
  const sandbox = createSkillsFixture();
  sandbox.runPassingCommand("init");
  sandbox.writeSkillFile("{logs_path}`\x1b[2J\n/SKILL.md", "x");
  sandbox.writeFile(`${sandbox.auditDirectory}/notify.txt`, "nothing here");
  assertCommandRejected(sandbox.runSkills(["notify"]), /lacks \{sections\}/);
  sandbox.writeFile(`${sandbox.auditDirectory}/notify.txt`, "\ufeff变更 {other} {Timezone} {timestamp}\r\n{skills_dir} {snapshots_dir} {logs_path}\r\n{sections}\r\n");
  const [header, paths, , name] = sandbox.runSkills(["notify"], { env: { TZ: "Asia/Shanghai" } }).stdout.split("\n");
  assert.match(header, /^变更 \{other\} Asia\/Shanghai \d{4}-\d\d-\d\d \d\d:\d\d:\d\d$/);
  assert.equal(paths, `${sandbox.resolveSkillPath("")} ${sandbox.auditDirectory}/snapshots ${sandbox.auditDirectory}/logs.ndjson`);
  assert.equal(name, "🟢 `{logs_path}\\u{60}\\u{1b}[2J\\n`: low, allow");
});
