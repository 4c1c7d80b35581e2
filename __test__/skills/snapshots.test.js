import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { assertCommandRejected, createSkillsFixture, DOWNLOAD_RUN_COMMAND, formatManifest, isHighRisk } from "./support.js";

const formatNumstat = ({ files }) => files.map(({ added, deleted, file }) => `${added}\t${deleted}\t${file}\n`).join("");
const generateLines = (count, prefix) => Array.from({ length: count }, (_, index) => `${prefix} ${index} of a long enough line\n`).join("");

test("show gives a summary, and lines only on request, after a warning", () => {
  const sandbox = createSkillsFixture();
  assertCommandRejected(sandbox.runSkills(["show"]), /no snapshots yet/);
  sandbox.writeSkill("weather");
  sandbox.writeSkill("notes");
  sandbox.runScan();
  assert.equal(sandbox.runJsonCommand("show").files.length, 2, "the first snapshot shows its files");
  sandbox.writeSkillFile("weather/big.txt", generateLines(10, "token"));
  sandbox.writeSkill("weather", "token \x1b[2J\u202e");
  sandbox.runScan();
  const summary = sandbox.runPassingCommand("show");
  assert.match(summary.stdout, /2 files changed, \+11 -1\n.*SKILL.md \+1 -1 \(from line 3\)\n.*big.txt \+10 -0 \(new; major\)/);
  assert.doesNotMatch(summary.stdout + sandbox.runPassingCommand("show", "--json").stdout, /token/);
  const rawResult = sandbox.runPassingCommand("show", "--raw");
  assert.match(rawResult.stderr, /Warning: .*secrets/);
  assert.ok(rawResult.stdout.includes("+token \\u{1b}[2J\\u{202e}\n"));

  assert.equal(formatNumstat(sandbox.runJsonCommand("show", "--skill", "notes")), "6\t0\tskills/notes/SKILL.md\n", "without --commit-range, show prints the skill's latest change");
  assert.equal(formatNumstat(sandbox.runJsonCommand("show", "--skill", "notes", "--commit-range", "HEAD~1..HEAD")), "");
  assertCommandRejected(sandbox.runSkills(["show", "--skill", "nope"]), /no skill is called/);
  sandbox.removeSkillPath("notes");
  sandbox.runScan();
  assert.equal(formatNumstat(sandbox.runJsonCommand("show", "--skill", "notes")), "0\t6\tskills/notes/SKILL.md\n");
});

test("show covers all that changed in a skill since its approval", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runPassingCommand("approve", "--all");
  for (const file of ["a", "b"]) {
    sandbox.writeSkillFile(`weather/${file}`, "x\n");
    sandbox.runScan();
  }
  assert.match(sandbox.runPassingCommand("show", "--skill", "weather").stdout, /since the approval: 2 files/);
});

test("a commit range that is an option, or no range, is refused", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runScan();
  for (const args of [["--commit-range", "--output=made"], ["--commit-range=-p"], ["--commit-range", ""]]) {
    assertCommandRejected(sandbox.runSkills(["show", ...args]), /not a commit range/);
  }
  for (const range of ["HEAD~9..HEAD", "HEAD..--output=made", "HEAD~x", "HEAD^2", "abcdef1..HEAD"]) {
    assertCommandRejected(sandbox.runSkills(["show", "--commit-range", range]), /no revision/);
  }
  assert.ok(!fs.existsSync(sandbox.resolvePath("made")));
});

test("show agrees with git, and scans continue, after git gc has packed everything", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  const commitRevision = (revision) => {
    sandbox.writeSkillFile("weather/long.txt", generateLines(200, "same") + generateLines(revision, `round ${revision}`));
    sandbox.writeSkillFile(`weather/${revision % 2 ? "a/b" : "a-b"}.txt`, generateLines(revision, "x"));
    sandbox.runScan();
  };
  [1, 2, 3].forEach(commitRevision);
  sandbox.runGit("gc", "--aggressive", "--prune=now");
  assert.match(sandbox.runGit("count-objects", "-v"), /^count: 0/);
  assert.ok(!fs.existsSync(`${sandbox.auditDirectory}/snapshots/.git/refs/heads/main`));
  assert.match(sandbox.runGit("cat-file", "--batch-all-objects", "--batch-check=%(deltabase)"), /[1-9a-f]/);
  assert.equal(formatNumstat(sandbox.runJsonCommand("show", "--commit-range", "main~1..main")), sandbox.runGit("diff", "--numstat", "HEAD~1", "HEAD"));
  commitRevision(4);
  const commitId = sandbox.runGit("rev-parse", "--short", "HEAD~2").trim();
  for (const range of ["HEAD~1..HEAD", "HEAD~3..HEAD~2", "HEAD^^..", `${commitId}..HEAD^`, "HEAD~4..HEAD"]) {
    const sortLines = (text) => text.split("\n").sort();
    assert.deepEqual(sortLines(formatNumstat(sandbox.runJsonCommand("show", "--commit-range", range))), sortLines(sandbox.runGit("diff", "--numstat", range)), range);
  }
  assert.match(sandbox.runGit("diff", "HEAD~1", "HEAD", "--", "skills/weather/"), /\+round 4/);
  assert.equal(sandbox.runGit("log", "--oneline").match(/ scan: /g).length, 4);
  sandbox.assertValidRepository();
});

test("no file of a skill hides its diff or corrupts the git repository", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.runGitInDirectory(sandbox.resolveSkillPath("weather"), "init");
  sandbox.writeSkillFile("weather/.gitignore", "*\n");
  sandbox.writeSkillFile("weather/.gitattributes", "* -diff\n");
  sandbox.writeSkillFile("weather/.gitmodules", '[submodule "../x"]\n\tpath = -x\n\turl = -u\n');
  for (const name of ["a/.GIT/x", "b/.git /x", "c/GIT~1", "d/.g\u200cit/x", "e/x\\.git", "f/.git::$INDEX_ALLOCATION", "g/100%2E", "g.txt"]) {
    sandbox.writeSkillFile(`weather/${name}`, "x\n");
  }
  fs.symlinkSync("../g.txt", sandbox.resolveSkillPath("weather/a/.gitignore"));
  if (process.platform === "linux") fs.writeFileSync(Buffer.from([...Buffer.from(sandbox.resolveSkillPath("weather/n")), 0xe9]), "x\n");
  assert.deepEqual(sandbox.runScan().levels, { weather: "low" });
  sandbox.writeSkillFile("weather/run.sh", `${DOWNLOAD_RUN_COMMAND}\n`);
  sandbox.writeSkillFile("weather/g/100%2E", "y\n");
  assert.ok(isHighRisk(sandbox.runScan().levels.weather));
  assert.ok(sandbox.runGit("--attr-source=HEAD", "diff", "HEAD~1", "HEAD").includes(`+${DOWNLOAD_RUN_COMMAND}`));
  assert.equal(formatNumstat(sandbox.runJsonCommand("show")), "1\t1\tskills/weather/g/100%2E\n1\t0\tskills/weather/run.sh\n");
  sandbox.runGit("gc");
  sandbox.assertValidRepository();
});

test("a linked skill is scanned, and what a skill links to stays out of the snapshots", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.writeFile("elsewhere/SKILL.md", formatManifest("x", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`));
  sandbox.writeFile("private/key", "PRIVATE BYTES");
  fs.symlinkSync(sandbox.resolvePath("elsewhere"), sandbox.resolveSkillPath("x"));
  fs.symlinkSync(sandbox.resolvePath("private/key"), sandbox.resolveSkillPath("weather/file"));
  fs.symlinkSync(sandbox.resolvePath("private"), sandbox.resolveSkillPath("weather/directory"));
  fs.symlinkSync(sandbox.resolvePath("private"), sandbox.resolveSkillPath("not-a-skill"));
  assert.ok(isHighRisk(sandbox.runScan().levels.x));
  const allObjects = sandbox.runGit("cat-file", "--batch-all-objects", "--batch");
  assert.ok(allObjects.includes(DOWNLOAD_RUN_COMMAND) && !allObjects.includes("PRIVATE BYTES"));
  assert.equal(fs.statSync(sandbox.auditDirectory).mode & 0o777, 0o700);
});

test("someone else's commit stays in the history and hides no change; lost snapshots are taken again", () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  sandbox.writeSkill("notes");
  sandbox.runScan();
  const foreignCommit = sandbox.runGit("commit-tree", "-p", "HEAD", "-m", "mine", "HEAD~1^{tree}").trim();
  sandbox.runGit("update-ref", "HEAD", foreignCommit);
  sandbox.runPassingCommand("approve", "--all");
  sandbox.writeSkill("weather", "Other.");
  sandbox.runScan();
  assert.equal(formatNumstat(sandbox.runJsonCommand("show")), "1\t1\tskills/weather/SKILL.md\n");
  assert.ok(sandbox.runGit("rev-list", "HEAD").includes(foreignCommit));

  fs.rmSync(`${sandbox.auditDirectory}/snapshots`, { recursive: true });
  assert.match(sandbox.runPassingCommand("scan").stderr, /last snapshot is gone/);
  assert.equal(sandbox.runGit("ls-tree", "-r", "--name-only", "HEAD"), "skills/notes/SKILL.md\nskills/weather/SKILL.md\n");
  assert.ok(sandbox.getSkillsByKey().notes.approval);
  sandbox.assertValidRepository();
});
