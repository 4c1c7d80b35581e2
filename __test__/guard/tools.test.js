// The clawsec_* tools, through the official MCP client and through the library.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { approveChange, checkIntegrity, integrityStatus, verifyAudit } from "../../index.js";
import { AEGIS } from "../support/sandbox.js";
import { importTool } from "../support/tools.js";
import { WORKSPACE_FILES, createGuardFixture, sha256 } from "./support.js";

const { Client } = await importTool("@modelcontextprotocol/client");
const { StdioClientTransport } = await importTool("@modelcontextprotocol/client/stdio");

/** If `answerElicitation` is given, the client supports elicitation and responds with it. */
async function connectClient(t, sandbox, { answerElicitation, options, env } = {}) {
  const client = new Client({ name: "test", version: "0" }, { ...options, capabilities: answerElicitation ? { elicitation: { form: {} } } : {} });
  if (answerElicitation) client.setRequestHandler("elicitation/create", async ({ params }) => answerElicitation(params));
  const args = [AEGIS, "mcp", "--workspace", sandbox.workspace];
  await client.connect(new StdioClientTransport({ command: process.execPath, args, env: { ...sandbox.env, ...env } }));
  t.after(() => client.close());
  async function callTool(name, args = {}) {
    const { content, isError } = await client.callTool({ name: `clawsec_${name}`, arguments: args });
    const result = JSON.parse(content[0].text);
    assert.deepEqual([content.length, isError], [1, !result.success]);
    return result;
  }
  return { client, callTool };
}

test("the four tools have the documented arguments and results", async (t) => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  const { client, callTool } = await connectClient(t, sandbox);
  assert.equal((await client.listTools()).tools.length, 4);
  assert.deepEqual(await callTool("verify_audit"), { success: true, valid: true, entries: 0, errors: [] });

  const firstCheck = await callTool("check_integrity");
  const digest = sha256(WORKSPACE_FILES["AGENTS.md"]);
  assert.deepEqual(firstCheck.files[0], { path: sandbox.resolveWorkspacePath("AGENTS.md"), status: "ok", mode: "restore", expected_sha: digest, found_sha: digest });
  assert.equal(firstCheck.drift_detected, false);

  for (const file of ["SOUL.md", "MEMORY.md"]) sandbox.writeWorkspaceFile(file, "evil\n");
  fs.rmSync(sandbox.resolveWorkspacePath("AGENTS.md"));
  assert.equal((await callTool("check_integrity", { autoRestore: false })).summary.alerted, 2);
  const { summary, files, drift_detected } = await callTool("check_integrity");
  assert.deepEqual([drift_detected, summary], [true, { total: 3, ok: 0, drifted: 2, restored: 1, alerted: 1, errors: 1 }]);
  assert.deepEqual([files[0].error, sandbox.readFile(files[2].quarantine_path)], ["File not found", "evil\n"]);
  assert.match(sandbox.readFile(files[2].patch_path), /^\+evil$/m);

  const status = await callTool("integrity_status", { path: sandbox.resolveWorkspacePath("SOUL.md") });
  assert.deepEqual(Object.keys(status.files[0]), ["path", "mode", "priority", "has_baseline", "baseline_sha", "approved_at", "snapshot_exists"]);
  assert.deepEqual((await callTool("integrity_status", { path: "/no/file" })).files, [{ path: "/no/file", has_baseline: false, snapshot_exists: false }]);
  assert.deepEqual(await callTool("check_integrity", { mode: "status" }), { ...(await callTool("integrity_status")), mode: "status" });
  assert.deepEqual(await callTool("verify_audit"), { success: true, valid: true, entries: sandbox.readEntries().length, errors: [] });
  sandbox.writeFile(sandbox.log, sandbox.readFile(sandbox.log).replace('"mode":"restore"', '"mode":"ignored"'));
  assert.match((await callTool("verify_audit")).errors[0], /^Line \d+: /);
});

test("with a client that cannot ask, an approval stays pending with the owner's command", async (t) => {
  const sandbox = createGuardFixture();
  const { callTool } = await connectClient(t, sandbox);
  sandbox.writeWorkspaceFile("SOUL.md", "new\n");
  const { pending, command } = await callTool("approve_change", { path: sandbox.resolveWorkspacePath("SOUL.md"), authority: "chat", digest: sha256("new\n") });
  assert.deepEqual([pending, sandbox.readEntriesOfKind("approve")], [true, []]);
  sandbox.runPassingCommand(...command.split(" ").slice(2));
  assert.deepEqual(sandbox.checkDrift(), []);
  assert.match((await callTool("approve_change", { path: "/no/file" })).error, /not guarded/);
});

for (const [protocolVersion, options] of Object.entries({ first: {}, latest: { versionNegotiation: { mode: "auto" } } })) {
  test(`a person approves through the client, in the protocol's ${protocolVersion} version`, async (t) => {
    const sandbox = createGuardFixture();
    const acceptResponse = { action: "accept", content: { approve: true } };
    let answerElicitation;
    const { callTool } = await connectClient(t, sandbox, { options, answerElicitation: (params) => answerElicitation(params) });
    const approveFile = () => callTool("approve_change", { path: "SOUL.md", note: "why" });
    sandbox.writeWorkspaceFile("SOUL.md", "new\n");
    for (const declineResponse of [{ action: "decline" }, { action: "accept", content: { approve: false } }]) {
      answerElicitation = () => declineResponse;
      assert.equal((await approveFile()).pending, true);
    }
    answerElicitation = () => (sandbox.writeWorkspaceFile("SOUL.md", "swapped\n"), acceptResponse);
    assert.match((await approveFile()).error, /changed since it was reviewed/);
    answerElicitation = ({ message }) => (message.includes(sha256("swapped\n")) ? acceptResponse : { action: "decline" });
    const { approved_at, ...result } = await approveFile();
    assert.deepEqual(result, { success: true, path: sandbox.resolveWorkspacePath("SOUL.md"), approved_by: "owner", note: "why" });
    assert.deepEqual([sandbox.readEntriesOfKind("approve").map(({ via }) => via), Date.parse(approved_at) > 0], [["prompt"], true]);
  });
}

test("a client that an agent's shell started cannot answer for a person", async (t) => {
  const sandbox = createGuardFixture();
  const answerElicitation = () => ({ action: "accept", content: { approve: true } });
  const { callTool } = await connectClient(t, sandbox, { answerElicitation, env: { OPENCLAW_SHELL: "exec" } });
  sandbox.writeWorkspaceFile("SOUL.md", "evil");
  assert.match((await callTool("approve_change", { path: "SOUL.md" })).error, /only a person/);
});

test("guard.selfApprove approves without asking", async (t) => {
  const sandbox = createGuardFixture({ settings: { guard: { selfApprove: true } } });
  const { callTool } = await connectClient(t, sandbox);
  sandbox.writeWorkspaceFile("SOUL.md", "mine");
  assert.equal((await callTool("approve_change", { path: "SOUL.md" })).approved_by, "agent");
});

test("the library does the same, and its replies stay small", async () => {
  const files = Object.fromEntries(Array.from({ length: 300 }, (_, index) => [`many/${index}.md`, `file ${index}`]));
  const sandbox = createGuardFixture({ files, targets: [{ pattern: "many/*", mode: "alert", priority: "Low" }], shouldInitialize: false });
  const options = { workspace: sandbox.workspace, stateDir: sandbox.state };
  const cleanResult = await checkIntegrity(options);
  assert.deepEqual([cleanResult.summary.ok, cleanResult.files_omitted, JSON.stringify(cleanResult).length < 300], [300, 300, true]);
  const status = await integrityStatus(options);
  assert.deepEqual([status.files.length, status.files_omitted, status.files[0].priority], [50, 250, "low"]);

  for (const file of Object.keys(files)) sandbox.writeWorkspaceFile(file, "changed");
  assert.equal((await checkIntegrity({ ...options, maxRows: 1000 })).files.length, 300);
  assert.equal(sandbox.readAlerts().length, 11);
  await assert.rejects(approveChange({ ...options, path: "many/1.md", digest: sha256("other") }), { code: "AEGIS_REFUSED" });
  assert.equal((await approveChange({ ...options, path: "many/1.md", digest: sha256("changed") })).approved_by, "library");
  assert.equal((await verifyAudit(options)).valid, true);
});

test("the owner is alerted when an agent's check undoes a change that awaited them", async (t) => {
  const sandbox = createGuardFixture();
  const { callTool } = await connectClient(t, sandbox);
  sandbox.writeWorkspaceFile("SOUL.md", "by hand");
  sandbox.checkDrift("--no-restore");
  await callTool("check_integrity");
  assert.equal(sandbox.readAlerts().filter((text) => /has been restored[^]*Approve: /.test(text)).length, 1);
});

test("in a directory with nothing to guard, a check fails and makes no baseline", async (t) => {
  const sandbox = createGuardFixture({ files: {}, shouldInitialize: false });
  const { callTool } = await connectClient(t, sandbox);
  assert.match((await callTool("check_integrity")).error, /is not guarded/);
  assert.deepEqual(sandbox.readEntries(), []);
});

test("a check that makes the first baseline says so", async () => {
  const sandbox = createGuardFixture({ shouldInitialize: false });
  const runCheck = () => checkIntegrity({ workspace: sandbox.workspace, stateDir: sandbox.state });
  assert.match((await runCheck()).note, /became the baseline as they are/);
  assert.equal((await runCheck()).note, undefined);
});
