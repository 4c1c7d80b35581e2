// A workspace in a sandbox, and helpers that run `aegis guard` in it.
import assert from "node:assert/strict";
import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { openLog } from "../../index.js";
import { createSandbox } from "../support/sandbox.js";

export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
export const WORKSPACE_FILES = { "SOUL.md": "Be kind.\nBe brief.\n", "AGENTS.md": "Ask first.\n", "MEMORY.md": "Likes tea.\n" };

/** `targets` replaces the default policy; `shouldInitialize: false` leaves the workspace without a baseline. */
export function createGuardFixture({ files = WORKSPACE_FILES, targets, settings, shouldInitialize = true } = {}) {
  const sandbox = createSandbox();
  const workspace = sandbox.resolvePath("workspace");
  const resolveWorkspacePath = (file) => path.join(workspace, file);
  const runGuard = (args, options) => sandbox.runAegis(["guard", ...args], { cwd: workspace, ...options });
  let stateDir;
  const fixture = {
    ...sandbox,
    workspace,
    resolveWorkspacePath,
    runGuard,
    writeWorkspaceFile: (file, content, options) => sandbox.writeFile(resolveWorkspacePath(file), content, options),
    readWorkspaceFile: (file) => sandbox.readFile(resolveWorkspacePath(file)),
    /** Standard output of a command that must succeed. */
    runPassingCommand(...args) {
      const { status, stdout, stderr } = runGuard(args);
      assert.equal(status, 0, stdout + stderr);
      return stdout;
    },
    /** Writes a file during a signed call. */
    async writeFileDuringCall(file, content) {
      const [log, call] = [openLog({ stateDir: sandbox.state }), { tool: "write", args: {}, agent: "main", callId: randomUUID() }];
      log.start(call);
      // File timestamps come from a coarse clock that lags behind the log's.
      await sleep(100);
      fixture.writeWorkspaceFile(file, content);
      log.append({ ...call, result: {} });
      await log.flush();
    },
    getStatus: () => JSON.parse(fixture.runPassingCommand("status")),
    /** Runs `check` and returns the rows of its drift line, or [] for a clean check, which must print nothing. */
    checkDrift(...args) {
      const { status, stdout, stderr } = runGuard(["check", ...args]);
      assert.deepEqual([status, stderr], [stdout ? 2 : 0, ""]);
      return stdout ? JSON.parse(/^SOUL_GUARDIAN_DRIFT (.*)\n$/.exec(stdout)[1]).files : [];
    },
    readEntriesOfKind: (kind) => sandbox.readEntries().filter((entry) => entry.kind === kind),
    readAlerts: () => readFileContents(path.join(sandbox.state, "aegis/alerts/pending")).map((text) => JSON.parse(text).text),
    /** The text of each file in `directory`, relative to the workspace's state directory. */
    readStateFiles: (directory) => readFileContents(path.join((stateDir ??= fixture.getStatus().stateDir), directory)),
  };
  fs.mkdirSync(workspace);
  for (const [file, content] of Object.entries(files)) fixture.writeWorkspaceFile(file, content);
  if (settings) sandbox.writeSettings(settings);
  if (targets) sandbox.writeFile(fixture.getStatus().policyPath, JSON.stringify({ targets }));
  if (shouldInitialize) fixture.runPassingCommand("init");
  return fixture;
}

/** Maps the relative path of each file under `directory` to its SHA-256. */
export function hashTree(directory) {
  const names = fs.readdirSync(directory, { recursive: true }).filter((name) => fs.statSync(path.join(directory, name)).isFile());
  return Object.fromEntries(names.map((name) => [name, sha256(fs.readFileSync(path.join(directory, name)))]));
}

function readFileContents(directory) {
  const names = fs.existsSync(directory) ? fs.readdirSync(directory).filter((name) => !name.startsWith(".")) : [];
  return names.map((name) => fs.readFileSync(path.join(directory, name), "utf8"));
}
