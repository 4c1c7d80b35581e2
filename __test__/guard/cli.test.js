import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { AEGIS, waitUntil } from "../support/sandbox.js";
import { WORKSPACE_FILES, createGuardFixture, sha256, hashTree } from "./support.js";

const AGENT_SHELL = { env: { OPENCLAW_SHELL: "exec" } };

test("prints soul-guardian's lines and keeps its exit codes", () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  assert.match(sandbox.checkDrift()[0].error, /^Not initialized for AGENTS.md \(missing baseline\)$/);
  assert.deepEqual(fs.readdirSync(sandbox.state), []);
  assert.match(sandbox.runPassingCommand("init", "--actor", "me", "--note", "first"), /^Initialized baselines in /);
  assert.match(sandbox.runPassingCommand("init"), /^Already initialized/);

  sandbox.writeWorkspaceFile("SOUL.md", "evil\n");
  fs.rmSync(sandbox.resolveWorkspacePath("MEMORY.md"));
  const { status, stdout } = sandbox.runGuard(["check", "--no-r", "--actor", "cron"]);
  const patch = JSON.parse(stdout.slice(20)).files[1].patch;
  assert.equal(status, 2);
  assert.equal(
    stdout,
    `SOUL_GUARDIAN_DRIFT {"event": "SOUL_GUARDIAN_DRIFT", "count": 2, "files": [{"path": "MEMORY.md", "mode": "alert", "restored": null, "patch": null, "error": "Missing MEMORY.md"}, {"path": "SOUL.md", "mode": "restore", "restored": false, "patch": "${patch}", "error": null}]}\n`,
  );
  assert.equal(sandbox.readFile(patch), "--- approved/SOUL.md\n+++ SOUL.md\n@@ -1,2 +1,1 @@\n-Be kind.\n-Be brief.\n+evil\n");
  assert.equal(sandbox.runPassingCommand("diff", "--file", "SOUL.md", "--patch"), sandbox.readFile(patch));
  assert.match(sandbox.runGuard(["check", "--no-restore", "--output-format", "alert"]).stdout, /^SOUL GUARDIAN SECURITY ALERT\n(?![^]*_DRIFT)/);

  const restoredPattern = `^RESTORED SOUL.md approvedSha=${sha256(WORKSPACE_FILES["SOUL.md"])} previousSha=${sha256("evil\n")} quarantine=\\S+ patch=\\S+\n$`;
  assert.match(sandbox.runPassingCommand("restore", "--all"), new RegExp(restoredPattern));
  assert.equal(fs.existsSync(sandbox.resolveWorkspacePath("MEMORY.md")), false);
  assert.match(sandbox.runPassingCommand("approve", "--file", "./AGENTS.md", "--file", "MEMORY.md"), /^Approved AGENTS.md: sha256=[0-9a-f]{64} patch=/);
  assert.deepEqual(sandbox.checkDrift(), []);
  assert.equal(sandbox.runPassingCommand("verify-audit"), `OK: audit log hash chain verified (${sandbox.readEntries().length} lines)\n`);
  assert.deepEqual(sandbox.readEntries().filter((entry) => entry.workspace).map((entry) => entry.kind), ["policy", "baseline", "baseline", "baseline", "drift", "drift", "restore", "approve", "approve"]);

  assert.equal(sandbox.runGuard(["check", "--bogus"]).status, 2);
  assert.match(sandbox.runGuard(["approve", "--file", "nope.md"]).stderr, /^ERROR: nope.md is not guarded/);
  sandbox.writeFile(sandbox.log, sandbox.readFile(sandbox.log).replace('"actor":"me"', '"actor":"you"'));
  const failedVerification = sandbox.runGuard(["verify-audit"]);
  assert.deepEqual([failedVerification.status, failedVerification.stdout], [1, ""]);
  assert.match(failedVerification.stderr, /^ERROR: Audit chain broken at line \d+: /);
});

test("status has soul-guardian's shape, and the state is private and outside the workspace", () => {
  const sandbox = createGuardFixture({ files: { ...WORKSPACE_FILES, "memory/día.md": "note" } });
  assert.match(sandbox.runPassingCommand("status"), /"path": "memory\/d\\u00eda.md"/);
  const status = sandbox.getStatus();
  assert.deepEqual(Object.keys(status), ["workspace", "stateDir", "policyPath", "baselinesPath", "auditLog", "files"]);
  assert.deepEqual(Object.keys(status.files[0]), ["path", "mode", "exists", "isSymlink", "approvedSha", "currentSha", "approvedSnapshot", "ok"]);
  assert.deepEqual(status.files.map(({ mode }) => mode[0]).join(""), "raaaraai");
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.deepEqual(sandbox.getStatus().files.filter(({ ok }) => !ok).map(({ currentSha }) => currentSha), [sha256("evil")]);
  sandbox.checkDrift();
  assert.ok(status.stateDir.startsWith(path.join(sandbox.state, "aegis/guard/")));
  for (const name of ["", ...fs.readdirSync(status.stateDir, { recursive: true })]) {
    assert.equal(fs.statSync(path.join(status.stateDir, name)).mode & 0o077, 0, name);
  }
  assert.match(sandbox.runGuard(["--state-dir", "inside", "init"]).stderr, /inside the workspace/);
});

test("an agent's shell cannot approve, in any way", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  sandbox.writeWorkspaceFile("USER.md", "new and evil");
  for (const args of [["approve"], ["approve", "--all"], ["init", "--force-policy"]]) {
    const { status, stderr } = sandbox.runGuard(args, AGENT_SHELL);
    assert.deepEqual([status, /only a person/.test(stderr)], [1, true]);
  }
  sandbox.runGuard(["init"], AGENT_SHELL);
  assert.equal(sandbox.checkDrift("--no-restore").length, 2);
});

test("guard.selfApprove lets it approve a file, and never the policy", () => {
  const sandbox = createGuardFixture({ settings: { guard: { selfApprove: true } } });
  sandbox.writeWorkspaceFile("SOUL.md", "mine");
  assert.equal(sandbox.runGuard(["approve"], AGENT_SHELL).status, 0);
  assert.equal(sandbox.readEntriesOfKind("approve")[0].via, "agent");
  sandbox.writeFile(sandbox.getStatus().policyPath, '{"targets": []}');
  assert.equal(sandbox.runGuard(["approve", "--policy"], AGENT_SHELL).status, 1);
});

test("an approval fails if the file changed after it was reviewed", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", "harmless\n");
  const [, digest] = /--digest (\w+)/.exec(sandbox.runPassingCommand("diff"));
  sandbox.writeWorkspaceFile("SOUL.md", "evil\n");
  sandbox.runGuard(["diff"], AGENT_SHELL);
  for (const args of [["--digest", digest], [], ["--all"]]) assert.match(sandbox.runGuard(["approve", ...args]).stderr, /changed since it was reviewed/);
  sandbox.writeWorkspaceFile("SOUL.md", "harmless\n");
  sandbox.runPassingCommand("approve", "--digest", digest);
  assert.deepEqual(sandbox.readEntriesOfKind("approve").map((entry) => entry.approved_sha), [`sha256:${sha256("harmless\n")}`]);
});

test("a file that an agent changed again must be read before it is approved", async () => {
  const sandbox = createGuardFixture();
  await sandbox.writeFileDuringCall("SOUL.md", "asked for\n");
  sandbox.runPassingCommand("approve");
  for (const flags of [["--no-restore"], []]) {
    sandbox.writeWorkspaceFile("SOUL.md", `the owner's edit ${flags}\n`);
    sandbox.checkDrift(...flags);
    await sandbox.writeFileDuringCall("SOUL.md", `slipped in ${flags}\n`);
    sandbox.checkDrift(...flags);
    assert.match(sandbox.runGuard(["approve"]).stderr, /changed again, by an agent; read it first/);
    assert.match(sandbox.runPassingCommand("diff"), /^\+slipped in/m);
    sandbox.runPassingCommand("approve");
  }
});

test("an entry names the user, or the agent whose shell it is, unless --actor is given", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", "new");
  sandbox.runGuard(["check", "--no-restore"], AGENT_SHELL);
  sandbox.runPassingCommand("approve");
  assert.deepEqual(["drift", "approve"].map((kind) => sandbox.readEntriesOfKind(kind)[0].actor), ["agent", "user"]);
});

test("after a restore, approving the file brings the displaced version back; --all does not", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", "displaced version\n");
  sandbox.checkDrift();
  const approveAllResult = sandbox.runGuard(["approve", "--all"]);
  assert.deepEqual([approveAllResult.stdout, /SOUL.md changed, and has been restored/.test(approveAllResult.stderr)], ["Nothing to approve.\n", true]);
  assert.match(sandbox.runPassingCommand("approve"), new RegExp(`sha256=${sha256("displaced version\n")} .*displaced version is back`));
  assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), sandbox.checkDrift(), Object.keys(hashTree(sandbox.workspace)).length], ["displaced version\n", [], 3]);
});

test("an approval with no digest shows what it approved, and a person can undo it", () => {
  const sandbox = createGuardFixture();
  for (const [options, isApproved] of [[undefined, true], [AGENT_SHELL, false]]) {
    sandbox.writeWorkspaceFile("SOUL.md", "a mistake\n");
    assert.match(sandbox.runGuard(["approve", "SOUL.md"]).stderr, /^\+a mistake\nTo undo it: .* restore --file=SOUL.md --to previous$/m);
    const { stderr } = sandbox.runGuard(["restore", "SOUL.md", "--to", "previous"], options);
    assert.deepEqual([sandbox.readWorkspaceFile("SOUL.md"), /Still to decide/.test(stderr)], [WORKSPACE_FILES["SOUL.md"], !isApproved]);
    assert.equal(sandbox.checkDrift("--no-restore").length, Number(!isApproved));
  }
});

test("baselines still count after the log has rolled, been pruned and been archived", () => {
  const sandbox = createGuardFixture({ settings: { segmentMegabytes: 0.001 } });
  const assertFileRestored = (content) => {
    sandbox.writeWorkspaceFile("SOUL.md", content);
    assert.deepEqual(sandbox.checkDrift().map((row) => row.restored), [true]);
  };
  ["a", "b", "c"].forEach(assertFileRestored);
  for (const args of [["prune", "--before", "now"], ["key", "rotate"], ["archive"]]) {
    const { status, stderr } = sandbox.runAegis(args);
    assert.equal(status, 0, stderr);
    assertFileRestored(args[0]);
  }
});

test("a person can forget a workspace that is gone, and a new one at its path gets a new baseline", () => {
  const sandbox = createGuardFixture();
  const { stateDir } = sandbox.getStatus();
  fs.rmSync(sandbox.workspace, { recursive: true });
  const forgetWorkspace = (options) => sandbox.runAegis(["guard", "forget", "--workspace", sandbox.workspace], options).status;
  assert.deepEqual([forgetWorkspace(AGENT_SHELL), forgetWorkspace(), forgetWorkspace()], [1, 0, 1]);
  sandbox.writeWorkspaceFile("SOUL.md", "another agent");
  sandbox.runPassingCommand("init");
  assert.deepEqual(sandbox.checkDrift(), []);
  assert.ok(Object.values(hashTree(stateDir)).includes(sha256(WORKSPACE_FILES["SOUL.md"])));
});

test("watch notices a change without waiting for its interval, and ends with 0 on Ctrl-C", async (t) => {
  const sandbox = createGuardFixture({ targets: [{ path: "SOUL.md", mode: "alert" }, { pattern: "rules/**/*.md", mode: "alert" }] });
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  const watcher = sandbox.spawnProgram(process.execPath, [AEGIS, "guard", "watch", "--interval", "9999"], { cwd: sandbox.workspace });
  t.after(() => watcher.kill("SIGKILL"));
  const waitForOutput = (text) => waitUntil(text, () => watcher.output.stdout.includes(text));
  await waitForOutput("SOUL.md changed");
  sandbox.writeWorkspaceFile("rules/a/first.md", "new");
  await waitForOutput("rules/a/first.md has no baseline");
  sandbox.writeWorkspaceFile("rules/a/b/second.md", "new");
  await waitForOutput("rules/a/b/second.md has no baseline");
  watcher.kill("SIGINT");
  const { status, stdout } = await watcher.done;
  assert.deepEqual([status, stdout.split("SOUL.md changed").length], [0, 2]);
});

test("schedule gives jobs that run the check, and writes only when asked", () => {
  const sandbox = createGuardFixture();
  const note = `it's 100% <"$HOME">`;
  const runSchedule = (...args) => sandbox.runPassingCommand("schedule", "--note", note, "--format", ...args);
  const [, command] = /^\*\/10 \* \* \* \* (.*)\n$/.exec(runSchedule("cron"));
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.equal(sandbox.runProgram("sh", ["-c", command.replaceAll("\\%", "%")], { env: { OPENCLAW_STATE_DIR: "" } }).status, 2);
  assert.equal(sandbox.readEntriesOfKind("restore")[0].note, note);

  const parsePlistScript = "import json, plistlib, sys; print(json.dumps(plistlib.loads(sys.stdin.buffer.read())))";
  const job = JSON.parse(sandbox.runProgram("python3", ["-c", parsePlistScript], { input: runSchedule("launchd", "--interval-seconds", "90") }).stdout);
  assert.deepEqual([job.StartInterval, job.WorkingDirectory, job.ProgramArguments.at(-1)], [90, sandbox.workspace, `--note=${note}`]);

  assert.match(runSchedule("systemd"), /"--note=it's 100%% <\\"\$\$HOME\\">"\n[^]*OnUnitActiveSec=600/);
  assert.equal(fs.existsSync(sandbox.resolvePath(".config")), false);
  runSchedule("systemd", "--write");
  assert.equal(fs.readdirSync(sandbox.resolvePath(".config/systemd/user")).length, 2);
  assert.match(sandbox.runGuard(["schedule", "--format", "systemd", "--write"]).stderr, /--force/);
  assert.match(sandbox.runGuard(["schedule", "--format", "cron", "--interval-seconds", "420"]).stderr, /cron cannot/);
});

test("init refuses the current directory if it has nothing to guard, and takes one that is named", () => {
  const sandbox = createGuardFixture({ files: {}, shouldInitialize: false });
  assert.match(sandbox.runGuard(["init"]).stderr, /has no SOUL.md/);
  assert.deepEqual(fs.readdirSync(sandbox.state), []);
  sandbox.runPassingCommand("init", "--workspace", ".");
});

test("from a directory that is no workspace, a command names the workspaces and reports no drift", () => {
  const sandbox = createGuardFixture();
  for (const command of ["status", "check", "diff"]) {
    const { status, stdout, stderr } = sandbox.runGuard([command], { cwd: sandbox.home });
    assert.deepEqual([status, stdout], [1, ""]);
    assert.ok(stderr.includes(`aegis guard --workspace ${sandbox.workspace}`), stderr);
  }
});

test("approving a policy lists the paths that name no file, and the command that undoes an approval works", () => {
  const sandbox = createGuardFixture({ files: { "SOUL.md": "Be kind.\n", "caf\u00e9.md": "", "rules/a.md": "" } });
  const paths = ["SOUL.md", "USER.md", "cafe\u0301.md", "rules/*.md", "~/notes.md"];
  sandbox.writeFile(sandbox.getStatus().policyPath, JSON.stringify({ targets: paths.map((path) => ({ path, mode: "restore" })) }));
  const { stderr } = sandbox.runGuard(["approve", "--policy"]);
  assert.deepEqual(stderr.match(/(?<=The policy names ")[^"]+/g), ["rules/*.md", "~/notes.md"]);
  sandbox.writeWorkspaceFile("SOUL.md", "evil\n");
  sandbox.runPassingCommand(...sandbox.runGuard(["approve"]).stderr.match(/To undo it: aegis guard (.*)/)[1].split(" "));
  assert.equal(sandbox.readWorkspaceFile("SOUL.md"), "Be kind.\n");
});

test("a log that is given another path takes over baselines and approvals, once, and only from a log that verifies", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("skills/notes/SKILL.md", "Takes notes.");
  assert.equal(sandbox.runAegis(["skills", "approve", "notes", "--workspace", sandbox.workspace]).status, 0);
  const listApprovalStatuses = () => JSON.parse(sandbox.runAegis(["skills", "baseline", "--list", "--json"]).stdout).map(({ status }) => status);
  const originalLog = sandbox.readFile(sandbox.log);

  sandbox.writeFile(sandbox.log, originalLog.replace('"actor":"user"', '"actor":"evil"'));
  sandbox.writeSettings({ auditLogPath: "logs/first.jsonl" });
  assert.match(sandbox.runGuard(["approve"]).stderr, /undo any change of auditLogPath/);

  sandbox.writeFile(sandbox.log, originalLog);
  for (const settings of [{ auditLogPath: "logs/audit.jsonl" }, {}, { auditLogPath: "own/log", privateKeyPath: "own/private", publicKeyPath: "own/public" }]) {
    sandbox.writeSettings(settings);
    assert.deepEqual([sandbox.checkDrift(), listApprovalStatuses(), sandbox.runAegis(["verify"]).status], [[], ["valid"], 0]);
  }
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.equal(sandbox.checkDrift()[0].restored, true);
  sandbox.runPassingCommand("forget");
  assert.match(sandbox.runGuard(["approve"]).stderr, /has no baseline/);
  assert.equal(sandbox.readFile(sandbox.log), originalLog);
});

test("restore takes the version as the chat command does, and says how to undo an approval", () => {
  const sandbox = createGuardFixture();
  sandbox.writeWorkspaceFile("SOUL.md", "a mistake");
  sandbox.runPassingCommand("approve");
  assert.match(sandbox.runGuard(["restore", "SOUL.md"]).stderr, /--to previous/);
  sandbox.runPassingCommand("restore", "SOUL.md", "previous");
  assert.equal(sandbox.readWorkspaceFile("SOUL.md"), WORKSPACE_FILES["SOUL.md"]);
});
