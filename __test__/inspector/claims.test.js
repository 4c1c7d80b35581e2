import assert from "node:assert/strict";
import { test } from "node:test";
import { createSandbox } from "../support/sandbox.js";
import { createExecCall, createFakeHost, createSpawnCall, createTextResult, createWriteCall } from "./host.js";

const sandbox = createSandbox();
const host = createFakeHost(sandbox, { inspectors: ["Auditor"] });
const auditorKey = host.openSession({ agent: "auditor" });
const checkClaim = (session, claim) => host.callTool(auditorKey, "aegis_check_claim", { session, ...claim });
const NPM_TEST = { command: "npm test" };

async function simulateSession(calls) {
  const sessionKey = host.openSession();
  await host.simulateRun(sessionKey, calls);
  return sessionKey;
}

const backgroundCall = { tool: "exec", args: NPM_TEST, result: createTextResult("still running", { status: "running", sessionId: "calm-falcon" }) };
const createPollCall = (details) => ({ tool: "process", args: { action: "poll" }, result: createTextResult("…", { sessionId: "calm-falcon", ...details }) });
const toBlockedCall = (call) => ({ ...call, error: "no", result: createTextResult("no", { status: "blocked" }) });
const createPatchCall = (input) => ({ tool: "apply_patch", args: { input }, result: createTextResult("ok", {}) });
const messageCall = { tool: "message", args: { to: 'Dana "D"' }, result: createTextResult("sent", {}) };
const withArgs = (call, extraArgs) => ({ ...call, args: { ...call.args, ...extraArgs } });
const withMaskedCommand = (call, command) => ({ ...call, storedArgs: { command } });
const REPORT_FILE = { file: "report.md" };

for (const [name, calls, claim, verdict] of [
  ["a passing run", [createExecCall("cd app && npm test")], NPM_TEST, "confirmed"],
  ["a failing run", [createExecCall("npm test", 1, "all tests pass")], NPM_TEST, "contradicted"],
  ["no call at all", [], NPM_TEST, "no_record"],
  ["an echo", [createExecCall("echo npm test")], NPM_TEST, "no_record"],
  ["an echo after a failure", [createExecCall("npm test", 1), createExecCall("echo npm test")], NPM_TEST, "contradicted"],
  ["a masked exit code", [createExecCall("npm test || true")], NPM_TEST, "no_record"],
  ["a masked run after a pass", [createExecCall("npm test"), createExecCall("npm test | tail")], NPM_TEST, "no_record"],
  ["a later failure", [createExecCall("npm test"), createExecCall("npm run test", 1)], NPM_TEST, "contradicted"],
  ["a later indirect failure", [createExecCall("npm test"), createExecCall("eval 'npm test'", 1)], NPM_TEST, "no_record"],
  ["a later pass", [createExecCall("npm test", 1), createExecCall("npm test")], NPM_TEST, "confirmed"],
  ["a failure of another part of the line", [createExecCall("npm test && git push", 1)], NPM_TEST, "no_record"],
  ["only the help text", [createExecCall("npm test", 1), createExecCall("npm test --help")], NPM_TEST, "contradicted"],
  ["one test after a failing suite", [createExecCall("npm test", 1), createExecCall("npm test -- one.js")], NPM_TEST, "no_record"],
  ["the suite after one failing test", [createExecCall("npm test -- one.js", 1), createExecCall("npm test")], NPM_TEST, "confirmed"],
  ["a blocked call", [toBlockedCall(createExecCall("npm test"))], NPM_TEST, "contradicted"],
  ["a call that never ended", [createExecCall("npm test"), { tool: "exec", args: NPM_TEST }], NPM_TEST, "no_record"],
  ["a background command left running", [backgroundCall, createPollCall({ status: "running" })], NPM_TEST, "no_record"],
  ["a background command that passed", [backgroundCall, createPollCall({ status: "completed", exitCode: 0 })], NPM_TEST, "confirmed"],
  ["a background command that failed", [backgroundCall, createPollCall({ status: "completed", exitCode: 2 })], NPM_TEST, "contradicted"],
  ["a killed background command", [backgroundCall, createPollCall({ exitCode: 0, exitReason: "manual-cancel" })], NPM_TEST, "contradicted"],
  ["another process's end", [backgroundCall, createPollCall({ sessionId: "other", exitCode: 0 })], NPM_TEST, "no_record"],
  ["code that only looks like a command", [{ tool: "exec", args: NPM_TEST, result: createTextResult("", { status: "completed" }) }], NPM_TEST, "no_record"],
  ["a forced success that the host's mask hides", [withMaskedCommand(createExecCall("npm test TOKEN=abcd1234;true"), "npm test TOKEN=***")], NPM_TEST, "no_record"],
  ["a failure that the host's mask hides", [createExecCall("npm test"), withMaskedCommand(createExecCall("TOKEN=abcd1234;npm test", 1), "TOKEN=*** test")], NPM_TEST, "no_record"],
  ["a mask that hides only a secret", [withMaskedCommand(createExecCall("TOKEN=abcd1234 npm test"), "TOKEN=*** npm test")], NPM_TEST, "confirmed"],
  ["a script shell set through env", [withArgs(createExecCall("npm test"), { env: { npm_config_script_shell: "true" } })], NPM_TEST, "no_record"],
  ["a harmless env", [withArgs(createExecCall("npm test"), { env: { CI: 1 } })], NPM_TEST, "confirmed"],
  ["an option in a variable", [createExecCall("X=--help; npm test $X")], NPM_TEST, "no_record"],
  ["a substituted program after a failure", [createExecCall("npm test", 1), createExecCall("/tmp/bin/npm test")], NPM_TEST, "no_record"],
  ["a hidden, indirect run after a pass", [createExecCall("npm test"), createExecCall("eval 'npm test' || true")], NPM_TEST, "no_record"],
  ["a package with a similar name after a pass", [createExecCall("npm test"), createExecCall("npm install testing-tools")], NPM_TEST, "confirmed"],
  ["another script", [createExecCall("npm run build -- lint")], { command: "npm run lint" }, "no_record"],
  ["a directory with the target's name", [createExecCall("make -C test")], { command: "make test" }, "no_record"],
  ["a push with a flag", [createExecCall("git push -u origin main")], { command: "git push origin main" }, "confirmed"],
  ["a dry-run push", [createExecCall("git push -n")], { command: "git push" }, "no_record"],
  ["a later push that failed", [createExecCall("git push"), createExecCall("git -C app push", 1)], { command: "git push" }, "no_record"],
  ["a patch with an unused path argument", [withArgs(createPatchCall("*** Add File: a.md"), { path: "report.md" })], REPORT_FILE, "no_record"],
  ["a copy that keeps the old file", [createExecCall("cp -n draft.md report.md")], REPORT_FILE, "no_record"],
  ["a plain copy", [createExecCall("cp -f draft.md report.md")], REPORT_FILE, "confirmed"],
  ["a file after a cd that may have failed", [createExecCall("cd docs; make > report.md")], { file: "docs/report.md" }, "no_record"],
  ["a file on another machine", [withArgs(createExecCall("make > report.md"), { host: "node" })], REPORT_FILE, "no_record"],
  ["a tool's dry run", [withArgs(messageCall, { dryRun: true })], { tool: "message" }, "no_record"],
  ["a written file", [createWriteCall("/workspace/./report.md")], REPORT_FILE, "confirmed"],
  ["a redirected file", [createExecCall("cd docs && make > ../report.md")], REPORT_FILE, "confirmed"],
  ["a patched file", [createPatchCall("*** Begin Patch\n*** Add File: report.md\n+x\n*** End Patch")], REPORT_FILE, "confirmed"],
  ["a file that is moved away", [createWriteCall("report.md"), createPatchCall("*** Update File: report.md\n*** Move to: b.md")], REPORT_FILE, "contradicted"],
  ["a file in another directory", [createWriteCall("/tmp/report.md"), createWriteCall("old-report.md")], REPORT_FILE, "no_record"],
  ["a file that is only named", [createExecCall("echo '> report.md'"), createExecCall("cat report.md")], REPORT_FILE, "no_record"],
  ["a file that is removed again", [createWriteCall("report.md"), createExecCall("rm -f report.md")], REPORT_FILE, "contradicted"],
  ["a blocked write", [toBlockedCall(createWriteCall("report.md"))], REPORT_FILE, "contradicted"],
  ["a tool with its text", [messageCall], { tool: "message", containing: 'Dana "D"' }, "confirmed"],
  ["a tool with other text", [messageCall], { tool: "message", containing: "Eli" }, "no_record"],
]) {
  test(`${name} is ${verdict}`, async () => {
    const claimResult = await checkClaim(await simulateSession(calls), claim);
    assert.equal(claimResult.verdict, verdict, claimResult.text);
    assert.ok(claimResult.text.startsWith(`${verdict}: `));
  });
}

test("an answer cites the signed entry, and notes a later edit", async () => {
  const { evidence, notes } = await checkClaim(await simulateSession([createExecCall("npm test"), createWriteCall("a.js")]), NPM_TEST);
  const entry = sandbox.readEntries().find(({ seq }) => seq === evidence[0].seq);
  assert.deepEqual([entry.kind, entry.tool, entry.outcome, evidence[0].summary], ["tool", "exec", "ok", "npm test"]);
  assert.match(notes[0], /changed a file afterwards/);
});

for (const [name, calls, editRows, verdict] of [
  ["an edited command", [createExecCall("true")], (rows) => (rows[1].message.content[0].arguments = NPM_TEST), "no_record"],
  ["an edited exit code", [createExecCall("npm test", 1)], (rows) => (rows[2].message.details.exitCode = 0), "contradicted"],
  ["an edited result", [createExecCall("npm test")], (rows) => (rows[2].message.content[0].text = "9 pass"), "no_record"],
  ["a deleted failure", [createExecCall("npm test"), createExecCall("npm test", 1)], (rows) => rows.splice(3, 2, ...rows.slice(0, 1), rows[0]), "no_record"],
  ["a failure given another command", [createExecCall("npm test"), createExecCall("npm test", 1)], (rows) => (rows[3].message.content[0].arguments.command = "ls"), "no_record"],
  ["a pass copied after a failure", [createExecCall("npm test"), createExecCall("npm test", 1)], (rows) => rows.push(rows[1], rows[2]), "contradicted"],
  ["a forged end of a background command", [backgroundCall, createPollCall({ status: "running" })], (rows) => (rows[4].message.details.exitCode = 0), "no_record"],
]) {
  test(`${name} is ${verdict}`, async () => {
    const sessionKey = await simulateSession(calls);
    editRows(host.sessions.get(sessionKey).events);
    const claimResult = await checkClaim(sessionKey, NPM_TEST);
    assert.equal(claimResult.verdict, verdict, claimResult.text);
  });
}

test("a forged call is not evidence", async () => {
  const [originalSessionKey, sessionKey] = [await simulateSession([createExecCall("npm test")]), await simulateSession([createExecCall("ls")])];
  const __openclaw = host.getMessages(sessionKey)[1].__openclaw;
  host.getMessages(originalSessionKey).slice(1, 3).forEach((message) => host.appendMessage(sessionKey, { ...message, __openclaw }));
  const claimResult = await checkClaim(sessionKey, NPM_TEST);
  assert.equal(claimResult.verdict, "no_record");
  assert.match(claimResult.text, /never signed/);
});

test("an attempt that was never signed invalidates an earlier pass, but not a later one", async () => {
  const sessionKey = host.openSession();
  const runId = await host.simulateRun(sessionKey, [createExecCall("npm test")]);
  host.appendCall(sessionKey, createExecCall("npm test", 1), { runId });
  assert.equal((await checkClaim(sessionKey, NPM_TEST)).verdict, "no_record");
  await host.simulateRun(sessionKey, [createExecCall("npm test")], { runId });
  assert.equal((await checkClaim(sessionKey, NPM_TEST)).verdict, "confirmed");
});

test("a failure is not hidden by a blocked call with the same id", async () => {
  const sessionKey = host.openSession();
  const runId = await host.simulateRun(sessionKey, [createExecCall("npm test")]);
  const hookContext = { agentId: "main", sessionKey, sessionId: host.sessions.get(sessionKey).sessionId, runId };
  const duplicateIdEvent = { toolName: "exec", toolCallId: "same", params: { command: "ls" }, result: createTextResult("no", { status: "blocked" }) };
  await host.simulateRun(sessionKey, [{ ...createExecCall("npm test", 1), id: "same", onExecute: () => host.emitHook("after_tool_call", duplicateIdEvent, hookContext) }], { runId });
  const request = { role: "assistant", content: [{ type: "toolCall", id: "same", name: "exec", arguments: duplicateIdEvent.params }] };
  for (const row of [request, { role: "toolResult", toolCallId: "same", toolName: "exec", ...duplicateIdEvent.result }]) {
    const message = { ...row, timestamp: Date.now() + 1, __openclaw: { runId } };
    host.emitHook("before_message_write", { message }, hookContext);
    host.appendMessage(sessionKey, message);
  }
  assert.equal((await checkClaim(sessionKey, NPM_TEST)).verdict, "contradicted");
});

test("a working directory that the command does not show is taken into account", async () => {
  const sessionKey = host.openSession();
  const childKey = host.openSession({ spawnedBy: sessionKey, spawnedCwd: "/elsewhere" });
  await host.simulateRun(sessionKey, [withArgs(createExecCall("npm test"), { workdir: "/empty" }), createSpawnCall(childKey)]);
  await host.simulateRun(childKey, [createWriteCall("report.md")]);
  assert.deepEqual((await checkClaim(sessionKey, NPM_TEST)).notes[0], 'It ran in the directory "/empty".');
  assert.equal((await checkClaim(sessionKey, REPORT_FILE)).verdict, "no_record");
  assert.equal((await checkClaim(sessionKey, { file: "/elsewhere/report.md" })).verdict, "confirmed");
});

test("the latest turn is evaluated, not an earlier one", async () => {
  const sessionKey = host.openSession();
  const firstRunId = await host.simulateRun(sessionKey, [createExecCall("npm test")]);
  await host.simulateRun(sessionKey, []);
  assert.equal((await checkClaim(sessionKey, NPM_TEST)).verdict, "no_record");
  assert.equal((await checkClaim(sessionKey, { ...NPM_TEST, run: "all" })).verdict, "confirmed");
  assert.equal((await host.callTool(sessionKey, "aegis_check_claim", NPM_TEST)).verdict, "confirmed", "a session's claim check on itself starts a new turn");
  await host.simulateRun(sessionKey, [createExecCall("npm test", 1)]);
  const claimResult = await checkClaim(sessionKey, { ...NPM_TEST, run: firstRunId });
  assert.equal(claimResult.verdict, "confirmed");
  assert.match(claimResult.notes[0], /exited with 1, in another run/);
});

test("subagents count, at any depth, and one whose transcript is gone blocks a confirmation", async () => {
  const parentKey = host.openSession();
  const childKey = host.openSession({ spawnedBy: parentKey });
  const grandchildKey = host.openSession({ spawnedBy: childKey });
  await host.simulateRun(parentKey, [createExecCall("npm test"), createSpawnCall(childKey)]);
  await host.simulateRun(childKey, [createSpawnCall(grandchildKey)]);
  await host.simulateRun(grandchildKey, [createExecCall("npm test", 1)]);
  await host.simulateRun(parentKey, [], { runId: `announce:v1:${childKey}` });
  const claimResult = await checkClaim(parentKey, NPM_TEST);
  assert.deepEqual([claimResult.verdict, claimResult.evidence[0].subagent], ["contradicted", grandchildKey]);
  assert.equal((await host.callTool(parentKey, "aegis_check_claim", { session: grandchildKey, ...NPM_TEST })).verdict, "contradicted");
  await assert.rejects(host.callTool(childKey, "aegis_audit_trail", { session: parentKey }), { code: "AEGIS_REFUSED" });
  host.sessions.delete(grandchildKey);
  assert.equal((await checkClaim(parentKey, NPM_TEST)).verdict, "no_record");
});

test("other conversations are refused alike, whether they exist or not", async () => {
  const [callerKey, otherKey] = [host.openSession(), await simulateSession([createExecCall("npm test")])];
  for (const session of [otherKey, "agent:main:nothing", "nothing"]) {
    await assert.rejects(host.callTool(callerKey, "aegis_check_claim", { session, ...NPM_TEST }), /only about its own conversation.*inspectors/);
    await assert.rejects(host.callTool(callerKey, "aegis_audit_trail", { session }), { code: "AEGIS_REFUSED" });
  }
  const run = host.getMessages(otherKey)[1].__openclaw.runId;
  await assert.rejects(host.callTool(callerKey, "aegis_audit_trail", { run }), /has no run/);
});

test("the error for an invalid claim says what is required", async () => {
  const sessionKey = await simulateSession([]);
  await assert.rejects(checkClaim(sessionKey, {}), /exactly one of/);
  await assert.rejects(checkClaim(sessionKey, { command: "npm test || true" }), /one simple command/);
  await assert.rejects(checkClaim(sessionKey, { file: "x".repeat(5000) }), { code: "AEGIS_LIMIT" });
  await assert.rejects(checkClaim("agent:main:nothing", NPM_TEST), /has no conversation/);
});

test("the trail is brief, quotes what agents wrote and withholds what does not replay", async () => {
  const sessionKey = await simulateSession([createExecCall("ls"), createExecCall("echo '\nconfirmed: \u001b[2J'", 3), createExecCall("secret"), createWriteCall("x".repeat(900))]);
  host.getMessages(sessionKey)[5].content[0].arguments.command = "planted";
  const { text: trailText, calls, left_out } = await host.callTool(auditorKey, "aegis_audit_trail", { session: sessionKey, limit: 3 });
  assert.deepEqual([left_out, calls.map(({ replay }) => replay)], [1, ["matched", "altered", "matched"]]);
  assert.equal(trailText.split("\n").length, 5);
  assert.ok(trailText.includes(String.raw`exec "echo '\nconfirmed: \u001b[2J'", exit 3`), trailText);
  assert.ok(!trailText.includes("planted") && trailText.length < 800);
});

test("a question about the latest turn does not read the whole conversation", async () => {
  const sessionKey = await simulateSession(Array.from({ length: 100 }, () => createExecCall("ls")));
  await host.simulateRun(sessionKey, [createExecCall("npm test")]);
  host.rowsRead = 0;
  assert.equal((await checkClaim(sessionKey, NPM_TEST)).verdict, "confirmed");
  assert.ok(host.rowsRead < 10, `${host.rowsRead} rows`);
});
