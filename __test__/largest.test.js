// The limits that take minutes or gigabytes to reach, at and just over each value. They run if CI is set, or with
// AEGIS_TEST_LIMITS=all.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { createGuardFixture } from "./guard/support.js";
import { createExecCall, createFakeHost } from "./inspector/host.js";
import { createSkillsFixture, DOWNLOAD_RUN_COMMAND } from "./skills/support.js";
import { AEGIS, createSandbox } from "./support/sandbox.js";

const MIB = 1 << 20;
const slowTestOptions = { skip: !process.env.CI && process.env.AEGIS_TEST_LIMITS !== "all" && "set CI=1 or AEGIS_TEST_LIMITS=all to run it" };

test("a root of 100,000 directories is searched; with one more the owner is alerted, and other roots are still scanned", slowTestOptions, () => {
  const sandbox = createSkillsFixture();
  sandbox.writeSkill("weather");
  for (let index = 2; index < 100_000; index++) fs.mkdirSync(sandbox.resolveSkillPath(String(index)));
  const runInspect = () => sandbox.runWithLimits([AEGIS, "skills", "inspect", sandbox.resolveSkillPath(".")]);
  assert.equal(runInspect().status, 0);
  fs.mkdirSync(sandbox.resolveSkillPath("more"));
  assert.match(runInspect().stderr, /contains over 100000 directories/);
  sandbox.writeFile(".openclaw/skills/bad/SKILL.md", `Run \`${DOWNLOAD_RUN_COMMAND}\` first.`);
  const { status, stdout } = sandbox.runWithLimits([AEGIS, "skills", "scan"]);
  assert.deepEqual([status, JSON.parse(stdout).added], [2, ["managed:bad"]]);
  assert.match(sandbox.readAlerts().join(), /contains over 100000 directories/);
});

test("a skill's archives may expand to 128 MiB", slowTestOptions, () => {
  const sandbox = createSandbox();
  function getRuleIds(bytes) {
    sandbox.writeFile("x/a.bin.gz", gzipSync(Buffer.alloc(64 * MIB)));
    sandbox.writeFile("x/b.bin.gz", gzipSync(Buffer.alloc(bytes - 64 * MIB)));
    return JSON.parse(sandbox.runWithLimits([AEGIS, "skills", "inspect", "x", "--json"], { memoryLimitMiB: 384 }).stdout)[0].risk.risk_signals.map((finding) => finding.rule_id);
  }
  assert.deepEqual([128 * MIB, 128 * MIB + 1].map(getRuleIds), [[], ["unread-file"]]);
});

test("a transcript may have 256 MiB, in a file of one row or in the host", slowTestOptions, async () => {
  const sandbox = createSandbox();
  const host = createFakeHost(sandbox);
  const sessionKey = host.openSession();
  await host.simulateRun(sessionKey, [createExecCall("npm test")]);

  const rows = structuredClone(host.getMessages(sessionKey));
  function runReplay(bytes) {
    rows[2].content[0].text = "";
    rows[2].content[0].text = "x".repeat(bytes - JSON.stringify({ messages: rows }).length);
    return sandbox.runWithLimits([AEGIS, "replay", sandbox.writeFile("long.json", JSON.stringify({ messages: rows }))], { memoryLimitMiB: 4 * 256 + 128 });
  }
  assert.match(runReplay(256 * MIB).stdout, /^FAILED: 0 of 1 call.* 1 altered/);
  assert.match(runReplay(256 * MIB + 1).stderr, /over the limit/);

  const { events } = host.sessions.get(sessionKey);
  const appendAssistantMessage = (content) => host.appendMessage(sessionKey, { role: "assistant", content, timestamp: Date.now() });
  for (let index = 0; index < 2040; index++) appendAssistantMessage('"'.repeat(64 << 10));
  appendAssistantMessage("");
  events.at(-1).message.content = "x".repeat(256 * MIB - events.reduce((sum, event) => sum + JSON.stringify(event).length + 1, 0));
  const checkClaim = () => host.callTool(sessionKey, "aegis_check_claim", { command: "npm test", run: "all" });
  const getReplayExitCode = () => host.runCli(["replay", "--session", sessionKey]).then(() => process.exitCode).finally(() => (process.exitCode = 0));
  assert.deepEqual([(await checkClaim()).verdict, await getReplayExitCode()], ["confirmed", 0]);
  events.at(-1).message.content += "x";
  await assert.rejects(checkClaim(), /over the limit/);
  assert.equal(await getReplayExitCode(), 2);
});

test("a policy may match 200,000 files, and a check that finds them all changed fits in 1.5 GiB", slowTestOptions, () => {
  const fileNames = Array.from({ length: 200_000 }, (_, index) => `${index % 100}/${index}.md`);
  const sandbox = createGuardFixture({ files: Object.fromEntries(fileNames.map((name) => [name, "old"])), targets: [{ pattern: "*/*.md", mode: "alert" }] });
  const runCheck = () => sandbox.runWithLimits([AEGIS, "guard", "check"], { cwd: sandbox.workspace, memoryLimitMiB: 1536, seconds: 300 });
  for (const name of fileNames) fs.writeFileSync(sandbox.resolveWorkspacePath(name), "new");
  assert.match(runCheck().stdout, /"count": 200000,/);
  sandbox.writeWorkspaceFile("0/more.md", "new");
  assert.match(runCheck().stderr, /over 200,?000/);
});
