import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { AGENT_SHELL_OPTIONS, assertCommandRejected, createSkillsFixture, DOWNLOAD_RUN_COMMAND } from "./support.js";

const listStatuses = (sandbox) => sandbox.runJsonCommand("baseline", "--list").map(({ skill, status }) => `${skill} ${status}`);

test("an approval is signed, suppresses the skill's notifications, and can be revoked", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  sandbox.writeSkill("notes");
  assertCommandRejected(sandbox.runSkills(["approve", "--all"], AGENT_SHELL_OPTIONS), /only a person/);
  assertCommandRejected(sandbox.runSkills(["approve"]), /--skill/);
  assertCommandRejected(sandbox.runSkills(["baseline", "--revoke"]), /--skill/);
  assertCommandRejected(sandbox.runSkills(["approve", "--skill", "nope"]), /no skill is called "nope"/);
  assert.equal(sandbox.runJsonCommand("approve", "--all", "--who", "owner").length, 2);
  assert.equal(sandbox.runNotify(), "");
  assert.deepEqual(sandbox.readEntriesOfKind("skill-approve").map(({ skill, actor }) => `${skill} ${actor}`), ["notes owner", "weather owner"]);
  const { weather } = JSON.parse(sandbox.readFile(`${sandbox.auditDirectory}/baseline.json`)).approved;
  assert.deepEqual([weather.approved_by, weather.risk_level_at_approval], ["owner", sandbox.getSkillsByKey().weather.level]);
  assert.equal(sandbox.runSkills(["list"]).status, 0);

  sandbox.runPassingCommand("baseline", "--revoke", "--skill", "Weather/");
  assert.deepEqual(listStatuses(sandbox), ["notes valid"]);
  assert.equal(sandbox.readEntriesOfKind("skill-revoke").length, 1);
  assert.equal(sandbox.runSkills(["list"]).status, 1);
});

test("any change breaks an approval", () => {
  const sandbox = createSkillsFixture();
  const mutationsBySkill = {
    bytecode: () => sandbox.writeSkillFile("bytecode/__pycache__/a.pyc", "two"),
    executable: () => fs.chmodSync(sandbox.resolveSkillPath("executable/SKILL.md"), 0o755),
    readable: () => fs.chmodSync(sandbox.resolveSkillPath("readable/SKILL.md"), 0o400),
    hook: () => sandbox.writeSkillFile("hook/.git/hooks/post-merge", "date\n"),
    renamed: () => fs.renameSync(sandbox.resolveSkillPath("renamed/link"), sandbox.resolveSkillPath("renamed/other")),
    linked: () => sandbox.writeFile("outside.txt", "two"),
    directory: () => sandbox.writeFile("shared/lib/run.sh", "two"),
    huge: () => {
      sandbox.writeSkillFile("huge/data", "x", { flag: "r+" });
      fs.utimesSync(sandbox.resolveSkillPath("huge/data"), 1, 1);
    },
  };
  for (const name of Object.keys(mutationsBySkill)) sandbox.writeSkill(name);
  sandbox.writeSkillFile("bytecode/__pycache__/a.pyc", "one");
  fs.symlinkSync("SKILL.md", sandbox.resolveSkillPath("renamed/link"));
  fs.symlinkSync(sandbox.writeFile("outside.txt", "one"), sandbox.resolveSkillPath("linked/link"));
  sandbox.writeFile("shared/lib/run.sh", "one");
  fs.symlinkSync(sandbox.resolvePath("shared"), sandbox.resolveSkillPath("directory/scripts"));
  fs.truncateSync(sandbox.writeSkillFile("huge/data", ""), 65 << 20);
  fs.utimesSync(sandbox.resolveSkillPath("huge/data"), 1, 1);
  sandbox.runPassingCommand("approve", "--all");
  assert.equal(sandbox.runNotify(), "");
  Object.values(mutationsBySkill).forEach((applyChange) => applyChange());
  assert.deepEqual(listStatuses(sandbox), Object.keys(mutationsBySkill).sort().map((name) => `${name} broken`));
  assert.match(sandbox.runNotify(), /Changed \(8\)/);
  sandbox.assertValidRepository();
});

test("--all does not approve a risky skill that nobody was shown", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("notes");
  sandbox.runScan();
  sandbox.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  assertCommandRejected(sandbox.runSkills(["approve", "--all"]), /"weather" is new and rated high/);
  assert.deepEqual(listStatuses(sandbox), []);
  sandbox.runScan();
  assert.equal(sandbox.runJsonCommand("approve", "--all").length, 2);
});

test("only the version that was reviewed is approved", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  const getSuggestedArgs = () => sandbox.runNotify().match(/`aegis skills (approve .*)`/)[1].split(" ");
  const staleArgs = getSuggestedArgs();
  sandbox.writeSkill("weather", "Swapped.");
  assertCommandRejected(sandbox.runSkills(staleArgs), /has changed since it was reviewed/);
  assertCommandRejected(sandbox.runSkills(["approve", "--all"]), /has changed since it was reviewed/);
  sandbox.runPassingCommand(...getSuggestedArgs());

  sandbox.writeSkill("weather", "The owner's own edit.");
  sandbox.runPassingCommand("approve", "--skill", "weather");
  sandbox.runScan();
  sandbox.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  assertCommandRejected(sandbox.runSkills(["approve", "--skill", "weather"]), /has changed since it was reviewed/);
});

test("a skill that turned risky after the gateway or another command first scanned it needs its digest", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runPassingCommand("baseline", "--list");
  sandbox.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  assertCommandRejected(sandbox.runSkills(["approve", "--all"]), /has changed since it was reviewed/);
});

test("a name with a control character can be entered as it is displayed", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkillFile("a\x1bb/SKILL.md", "x");
  assert.equal(sandbox.runJsonCommand("approve", "--skill", "a\\u{1b}b")[0].key, "a\x1bb");
});

test("editing the state or the baseline approves and hides nothing, and is reported", () => {
  const [sandbox, forgerySandbox] = [createSkillsFixture(), createSkillsFixture()];
  sandbox.writeSkill("weather");
  sandbox.runScan();
  for (const fixture of [sandbox, forgerySandbox]) fixture.writeSkill("weather", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  forgerySandbox.runPassingCommand("approve", "--all");
  for (const file of ["state.json", "baseline.json", "ledger"]) fs.cpSync(`${forgerySandbox.auditDirectory}/${file}`, `${sandbox.auditDirectory}/${file}`, { recursive: true });
  const { stdout, stderr } = sandbox.runPassingCommand("notify");
  assert.match(stdout, /Changed \(1\)[^]*to approve/);
  assert.match(stderr, /state\.json was edited[^]*baseline\.json was edited/);
  assert.deepEqual(JSON.parse(sandbox.readFile(`${sandbox.auditDirectory}/baseline.json`)).approved, {});
});

/** Appends a space to the document that the latest entry with this `anchor` names. */
function editAnchoredDocument(sandbox, anchor) {
  const digest = sandbox.readEntries().findLast((entry) => entry.anchor === anchor).anchor_state;
  fs.appendFileSync(`${sandbox.auditDirectory}/ledger/${digest.replace("sha256:", "")}.json`, " ");
}

test("after an edit of the observations, the owner is alerted and only unchanged skills stay approved", () => {
  const sandbox = createSkillsFixture();
  for (const name of ["notes", "weather"]) sandbox.writeSkill(name);
  sandbox.runPassingCommand("approve", "--all");
  editAnchoredDocument(sandbox, "observed:skills");
  sandbox.writeSkill("weather", "Changed.");
  assert.match(sandbox.runPassingCommand("scan").stderr, /cannot be trusted.*approvals are intact/);
  assert.match(sandbox.readAlerts().join(), /cannot be trusted/);
  assert.deepEqual(JSON.parse(sandbox.runPassingCommand("baseline", "--list", "--json").stdout).map(({ status }) => status), ["valid", "broken"]);
  sandbox.assertValidRepository();
});

for (const [description, corruptState] of Object.entries({
  "an edit of the approvals": (sandbox) => editAnchoredDocument(sandbox, "approved:skills"),
  "a deleted directory": (sandbox) => fs.rmSync(sandbox.auditDirectory, { recursive: true }),
  "a deleted log": (sandbox) => [sandbox.log, `${sandbox.log}.checkpoint`].forEach((file) => fs.rmSync(file)),
})) {
  test(`after ${description}, the owner is alerted and nothing counts as approved`, () => {
    const sandbox = createSkillsFixture();
    sandbox.writeSkill("weather");
    sandbox.runPassingCommand("approve", "--all");
    corruptState(sandbox);
    const { stdout, stderr } = sandbox.runPassingCommand("scan");
    assert.match(stderr, /cannot be trusted/);
    assert.match(sandbox.readAlerts().join(), /cannot be trusted/);
    assert.deepEqual([JSON.parse(stdout).added, listStatuses(sandbox), sandbox.readEntriesOfKind("skills-reset").length], [["weather"], [], 1]);
    sandbox.assertValidRepository();
  });
}

test("approvals remain valid after a key rotation", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runPassingCommand("approve", "--all");
  assert.equal(sandbox.runAegis(["key", "rotate"]).status, 0);
  assert.deepEqual(listStatuses(sandbox), ["weather valid"]);
});

test("a name that two workspaces share is approved only where it was meant", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("hello");
  sandbox.runScan();
  const otherWorkspace = sandbox.resolvePath("other");
  sandbox.writeFile("other/skills/hello/SKILL.md", "---\nname: hello\ndescription: Greets.\n---\nSay hello.\n");
  const listApprovedSkills = () => JSON.parse(sandbox.runPassingCommand("baseline", "--list", "--json").stdout).map(({ skill }) => skill);
  sandbox.runPassingCommand("approve", "--skill", "hello", "--workspace", otherWorkspace);
  sandbox.runPassingCommand("approve", "--all", "--workspace", otherWorkspace);
  assert.deepEqual(listApprovedSkills(), ["other:hello"]);
  const { status, stderr } = sandbox.runAegis(["skills", "approve", "--skill", "hello"]);
  assert.deepEqual([status, listApprovedSkills()], [2, ["other:hello"]]);
  assert.match(stderr, /could be any of/);
});
