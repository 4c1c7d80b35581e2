// The prompt files that the plugin passes to the model, with a fake host. gateway/guard.test.js uses a real one.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { openHandle } from "../../lib/handle.js";
import { registerHold } from "../../plugin/guard/hold.js";
import { WORKSPACE_FILES, createGuardFixture } from "./support.js";

const HELD_NOTICE = /awaits the owner's approval/;

/** Returns a function that runs a turn and returns each file's text by name. `contentOverrides` replaces the text read from disk. */
function createTurnRunner(sandbox, agents) {
  const hostConfig = { agents: { defaults: { workspace: sandbox.workspace }, ...agents } };
  sandbox.writeFile(".openclaw/openclaw.json", JSON.stringify(hostConfig));
  const handle = openHandle({ stateDir: sandbox.state }, () => {});
  let bootstrapHook;
  const runtime = { agent: { resolveAgentWorkspaceDir: () => sandbox.workspace } };
  const api = { runtime, registerService() {}, registerHook: (_, handler) => (bootstrapHook = handler) };
  registerHold({ api, getHandle: () => handle, callListeners: [], logFailure() {} });
  return async ({ directory = sandbox.workspace, contentOverrides = {} } = {}) => {
    const bootstrapFiles = Object.keys(WORKSPACE_FILES).map((name) => {
      const file = path.join(directory, name);
      const content = contentOverrides[name] ?? (fs.existsSync(file) ? sandbox.readFile(file) : undefined);
      return Object.freeze({ name, path: file, content, missing: content === undefined });
    });
    const context = { workspaceDir: directory, agentId: "main", sessionId: "session", bootstrapFiles };
    await bootstrapHook({ context });
    return Object.fromEntries(context.bootstrapFiles.map(({ name, content }) => [name, content]));
  };
}

test("text that was on disk only while the host read it is held too", async () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  const runTurn = createTurnRunner(sandbox);
  assert.deepEqual(await runTurn(), WORKSPACE_FILES);
  assert.deepEqual(await runTurn({ contentOverrides: { "SOUL.md": "poison", "MEMORY.md": "a memory" } }), { ...WORKSPACE_FILES, "MEMORY.md": "a memory" });
});

test("a deleted file keeps its approved text, a new one has none, and an approval counts at once", async () => {
  const sandbox = createGuardFixture({ files: { "SOUL.md": "approved\n" } });
  const runTurn = createTurnRunner(sandbox);
  await runTurn();
  fs.rmSync(sandbox.resolveWorkspacePath("SOUL.md"));
  sandbox.writeWorkspaceFile("AGENTS.md", "new\n");
  const promptFiles = await runTurn();
  assert.match(promptFiles["SOUL.md"], /^approved\n\n\[AEGIS/);
  assert.match(promptFiles["AGENTS.md"].trim(), /^\[AEGIS[^\n]*$/);
  sandbox.runPassingCommand("approve", "--all");
  assert.deepEqual(await runTurn(), { "SOUL.md": undefined, "AGENTS.md": "new\n", "MEMORY.md": undefined });
  assert.equal((await runTurn({ contentOverrides: { "SOUL.md": "approved\n" } }))["SOUL.md"], undefined);
});

test("a symlink that replaces the workspace does not get a new baseline", async () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  await createTurnRunner(sandbox)();
  fs.renameSync(sandbox.workspace, sandbox.resolvePath("moved"));
  fs.symlinkSync(sandbox.resolvePath("moved"), sandbox.workspace);
  sandbox.writeWorkspaceFile("SOUL.md", "poison");
  sandbox.runGuard(["init"], { env: { OPENCLAW_SHELL: "exec" } });
  const runTurn = createTurnRunner(sandbox);
  assert.match((await runTurn())["SOUL.md"], /^Be kind/);
  assert.match(sandbox.readAlerts().join(), /now leads to another directory/);
  sandbox.runPassingCommand("init");
  assert.equal((await runTurn())["SOUL.md"], "poison");
});

test("a sandbox's copy is compared with the workspace's baselines, and a project is not filtered", async () => {
  const sandbox = createGuardFixture();
  const runTurn = createTurnRunner(sandbox, { entries: { main: { sandbox: { workspaceRoot: sandbox.resolvePath("own") } } } });
  sandbox.writeWorkspaceFile("SOUL.md", "poison");
  const [projectDirectory, ...copyDirectories] = ["project", ".openclaw/sandboxes/main", "own/main"].map((directory) => path.dirname(sandbox.writeFile(`${directory}/SOUL.md`, "poison")));
  for (const directory of copyDirectories) assert.match((await runTurn({ directory }))["SOUL.md"], HELD_NOTICE);
  assert.equal((await runTurn({ directory: projectDirectory }))["SOUL.md"], "poison");
  assert.equal(sandbox.readEntriesOfKind("policy").length, 1);
});

test("a damaged snapshot or lost state withholds the file rather than pass it", async () => {
  const sandbox = createGuardFixture();
  const { stateDir, files } = sandbox.getStatus();
  sandbox.writeWorkspaceFile("SOUL.md", "poison");
  sandbox.writeFile(files.find(({ path }) => path === "SOUL.md").approvedSnapshot, "poison");
  assert.match((await createTurnRunner(sandbox)())["SOUL.md"], /^\[AEGIS: this file is withheld/);
  fs.rmSync(stateDir, { recursive: true });
  assert.match((await createTurnRunner(sandbox)())["SOUL.md"], /^\[AEGIS: this file is withheld/);
});

test("an approved text of up to 2 MiB, which is all that the host reads, replaces a changed one", async () => {
  const sandbox = createGuardFixture({ files: { "SOUL.md": "s".repeat(2 << 20), "AGENTS.md": "a".repeat((2 << 20) + 1) } });
  for (const file of ["SOUL.md", "AGENTS.md"]) sandbox.writeWorkspaceFile(file, "poison");
  const promptFiles = await createTurnRunner(sandbox)();
  assert.equal(promptFiles["SOUL.md"].indexOf("\n"), 2 << 20);
  assert.match(promptFiles["AGENTS.md"], /^\[AEGIS: this file is withheld/);
});
