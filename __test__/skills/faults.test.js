// A scan and an approval under failing and killing system calls, a clock that jumps back, and a restored backup.
// By default, faults are injected only into a scan's renames. With CI set, they are also injected into every call of an
// approval that modifies a file. AEGIS_TEST_FAULTS=all injects them into every call of both, and takes many minutes.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { forEachInjectedFault, needsFaketime, needsStrace } from "../support/inject.js";
import { AEGIS } from "../support/sandbox.js";
import { createSkillsFixture } from "./support.js";

const SHOULD_INJECT_ALL_FAULTS = process.env.AEGIS_TEST_FAULTS === "all";
const approvalTestOptions = SHOULD_INJECT_ALL_FAULTS || process.env.CI ? needsStrace : { skip: "set CI=1 or AEGIS_TEST_FAULTS=all to run it" };
/** An unreadable skill file is itself a finding, so it is reported in addition to the change. */
const UNREADABLE_SKILL_FAULT = /^error=EIO at .*\/workspace/;
const TAMPER_WARNING = /edited|trusted|gone/;

/**
 * Creates a sandbox in which the skill `weather` has an unscanned change. Unless `isFirstScan`, `weather` and a since
 * removed skill `notes` are approved. A single skill is read and snapshotted on the main thread, where faults are injected.
 */
function createChangedSkillFixture({ isFirstScan = false } = {}) {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  if (!isFirstScan) {
    sandbox.writeSkill("notes");
    sandbox.runPassingCommand("approve", "--all");
    sandbox.removeSkillPath("notes");
    sandbox.runScan();
  }
  sandbox.writeSkill("weather", "Other.");
  return sandbox;
}

const readWeatherAlerts = (sandbox) => sandbox.readAlerts().filter((alert) => alert.includes("`weather`"));
const listApprovedSkills = (sandbox) => Object.keys(JSON.parse(sandbox.readFile(`${sandbox.auditDirectory}/baseline.json`)).approved);

function computeChangedDigest() {
  const sandbox = createChangedSkillFixture({ isFirstScan: true });
  sandbox.runScan();
  return sandbox.readRecords()[0].digest;
}

/** Asserts that the last `scanCount` snapshots contain the change, and that the log and the repository are valid. */
function assertConsistentState(sandbox, failureContext, scanCount = 1) {
  assert.match(sandbox.runGit("diff", `HEAD~${scanCount}`, "HEAD"), /\+Other\./, failureContext);
  assert.equal(sandbox.runAegis(["verify"]).status, 0, failureContext);
  sandbox.assertValidRepository();
}

for (const isFirstScan of SHOULD_INJECT_ALL_FAULTS ? [false, true] : [false]) {
  test(`no fault in ${isFirstScan ? "the first" : "a"} scan loses a change`, needsStrace, async (t) => {
    const sandbox = createChangedSkillFixture({ isFirstScan });
    const [injectedFaults, digest, earlierRecordCount] = [[], computeChangedDigest(), sandbox.readRecords().length];
    const expectedChange = isFirstScan ? "added" : "changed";
    await forEachInjectedFault(t, sandbox, [AEGIS, "skills", "scan"], { syscallPattern: SHOULD_INJECT_ALL_FAULTS ? /./ : /^rename/ }, ({ stdout, stderr, fault }) => {
      injectedFaults.push(fault);
      const nextScan = sandbox.runPassingCommand("scan");
      const failureContext = fault + nextScan.stderr;
      assert.equal(listApprovedSkills(sandbox).includes("notes"), !isFirstScan, failureContext);
      assert.doesNotMatch(nextScan.stderr + sandbox.readAlerts(), TAMPER_WARNING, failureContext);
      assert.match(stdout + nextScan.stdout, new RegExp(`"${expectedChange}":\\[[^\\]]*"weather"`), failureContext);
      assert.ok(sandbox.readEntriesOfKind(`skill-${expectedChange}`).some((entry) => entry.skill === "weather"), failureContext);
      const [records, alerts] = [sandbox.readRecords().slice(earlierRecordCount).filter((record) => record.skill === "weather"), readWeatherAlerts(sandbox)];
      assertConsistentState(sandbox, failureContext, records.length);
      assert.equal(records.at(-1).digest, digest, failureContext);
      // An unreadable file is a finding, which is reported before the change.
      if (records[0].digest !== digest) return assert.deepEqual([records.length, /^error=EIO/.test(fault), alerts.length > 0], [2, true, true], failureContext);
      // A skill that the first scan could not read may have been added after it, so it raises an alert.
      const isPreexisting = isFirstScan && !(stderr.includes("not scanned") && !stdout.includes('"weather"'));
      assert.deepEqual([records.map((record) => record.change), alerts.length], [[expectedChange], isPreexisting ? 0 : 1], failureContext);
    });
    assert.ok(injectedFaults.filter((fault) => /KILL at rename.*\.git\/objects/.test(fault)).length >= 5, "a file, three trees and a commit");
  });
}

test("a first scan does not treat an unreadable workspace as missing", needsStrace, async (t) => {
  const sandbox = createChangedSkillFixture({ isFirstScan: true });
  await forEachInjectedFault(t, sandbox, [AEGIS, "skills", "scan"], { syscallPattern: /^statx.*\/workspace/, shouldFailReads: true }, ({ status, stdout, fault }) => {
    assert.ok(status === 2 || JSON.parse(stdout).added.includes("weather"), fault);
  });
});

test("no fault in an approval loses it once it is acknowledged", approvalTestOptions, async (t) => {
  const sandbox = createChangedSkillFixture();
  sandbox.runScan();
  await forEachInjectedFault(t, sandbox, [AEGIS, "skills", "approve", "--skill", "weather"], {}, ({ status, fault }) => {
    const { stderr } = sandbox.runPassingCommand("scan");
    assert.doesNotMatch(stderr + sandbox.readAlerts(), TAMPER_WARNING, fault);
    if (UNREADABLE_SKILL_FAULT.test(fault)) return assert.ok(listApprovedSkills(sandbox).includes("notes"), fault);
    const { weather } = sandbox.getSkillsByKey();
    assert.ok(listApprovedSkills(sandbox).includes("notes") && (weather.approval || status !== 0), fault);
    assert.equal(sandbox.readEntriesOfKind("skill-approve").length, weather.approval ? 3 : 2, fault);
    assertConsistentState(sandbox, fault);
  });
});

test("a clock that jumps back hides no change, and breaks no approval", needsFaketime, () => {
  const sandbox = createChangedSkillFixture();
  const backdatedScan = sandbox.runProgram("faketime", ["-f", "-400d", process.execPath, AEGIS, "skills", "scan"]);
  assert.deepEqual([JSON.parse(backdatedScan.stdout).changed, backdatedScan.stderr], [["weather"], ""]);
  assert.deepEqual([sandbox.runNotify(), readWeatherAlerts(sandbox).length], ["", 1]);
  assert.ok(listApprovedSkills(sandbox).includes("notes"));
  assertConsistentState(sandbox);
});

test("after yesterday's backup is restored, later changes are reported again", () => {
  const sandbox = createChangedSkillFixture();
  fs.cpSync(sandbox.state, sandbox.resolvePath("backup"), { recursive: true });
  sandbox.runPassingCommand("approve", "--skill", "weather");
  fs.rmSync(sandbox.state, { recursive: true });
  fs.cpSync(sandbox.resolvePath("backup"), sandbox.state, { recursive: true });
  const { stdout, stderr } = sandbox.runPassingCommand("scan");
  assert.deepEqual([JSON.parse(stdout).changed, stderr], [["weather"], ""]);
  assert.deepEqual([listApprovedSkills(sandbox).includes("notes"), sandbox.getSkillsByKey().weather.approval], [true, null]);
  assertConsistentState(sandbox);
});

test("a backup of skills-audit alone restores no revoked approval", () => {
  const sandbox = createChangedSkillFixture();
  fs.cpSync(sandbox.auditDirectory, sandbox.resolvePath("backup"), { recursive: true });
  sandbox.runPassingCommand("baseline", "--revoke", "--skill", "notes");
  fs.rmSync(sandbox.auditDirectory, { recursive: true });
  fs.cpSync(sandbox.resolvePath("backup"), sandbox.auditDirectory, { recursive: true });
  assert.match(sandbox.runPassingCommand("scan").stderr, /cannot be trusted/);
  assert.deepEqual(listApprovedSkills(sandbox), []);
});
