// The guard in a real gateway, checked against what the model and the owner's chat received. Each test depends on the previous ones.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, before, test } from "node:test";
import { sha256 } from "../guard/support.js";
import { GUEST, OWNER, startTelegram } from "../guard/telegram.js";
import { callTool, createHost, waitUntil, callSearchedTool, getMessageText } from "../support/gateway.js";
import { AEGIS } from "../support/sandbox.js";

const HELD_NOTICE = /awaits the owner's approval/;
let host, telegram;

const resolveWorkspacePath = (name) => path.join(host.workspace, name);
const callWrite = (path, content) => callTool("write", { path, content });
const getSystemPrompt = (request) => request.messages.filter(({ role }) => /system|developer/.test(role)).map(getMessageText).join("\n");
const getNextPrompt = async (options) => getSystemPrompt((await host.runTurn([{ text: "ok" }], options)).requests[0]);
const getLastToolResult = ({ requests }) => getMessageText(requests.at(-1).messages.findLast(({ role }) => role === "tool"));
const findEntries = (kind, content) =>
  host.readEntries().filter((entry) => entry.kind === kind && [entry.found_sha, entry.approved_sha].includes(`sha256:${sha256(content)}`));
const waitForDrift = (content) =>
  waitUntil("the drift entry", () => findEntries("drift", content).find((entry) => entry.found_sha.endsWith(sha256(content))));
const findAlerts = (content) => telegram.sentMessages.filter(({ text }) => text.startsWith("AEGIS") && text.includes(sha256(content).slice(0, 32)));

async function sendChatMessage(user, text) {
  const previousCount = telegram.sentMessages.length;
  telegram.sendCommand(user, text);
  const findReply = () => telegram.sentMessages.slice(previousCount).find((message) => message.to === user && !message.text.startsWith("AEGIS"));
  return (await waitUntil(`the reply to ${text}`, findReply)).text;
}

before(async () => {
  telegram = await startTelegram();
  host = await createHost({ install: "unpack", bundledPlugins: true, settings: { alerts: { channel: "telegram", to: OWNER } }, config: telegram.config });
  host.writeFile("second/SOUL.md", "SECOND-APPROVED\n");
  host.writeFile("second/AGENTS.md", "Rules.\n");
  host.patchConfig({
    agents: { ownership: "explicit", entries: { main: { workspace: host.workspace }, second: { workspace: host.resolvePath("second") } } },
    bindings: [{ agentId: "main", match: { channel: "telegram" } }],
  });
  await host.start();
});
after(async () => {
  await host?.close();
  telegram?.close();
});

test("an existing workspace is baselined before its agent's first turn", async () => {
  await waitUntil("the baseline", () => findEntries("baseline", "SECOND-APPROVED\n").length);
  host.writeFile("second/SOUL.md", "SECOND-POISON\n");
  const prompt = await getNextPrompt({ agent: "second" });
  assert.match(prompt, /SECOND-APPROVED/);
  assert.doesNotMatch(prompt, /SECOND-POISON/);
});

test("the first-run conversation writes its own files, and a new BOOTSTRAP.md does not reopen it", async () => {
  const session = "first";
  await host.runTurn([{ text: "Who am I?" }], { session });
  await host.runTurn([callWrite("SOUL.md", "BORN-SOUL\n"), callWrite("AGENTS.md", "BORN-RULES\n"), callTool("exec", { command: "rm BOOTSTRAP.md" })], { session });
  const prompt = await getNextPrompt({ session });
  assert.match(prompt, /BORN-RULES[^]*BORN-SOUL/);
  assert.doesNotMatch(prompt, HELD_NOTICE);

  await host.runTurn([callWrite("BOOTSTRAP.md", "Start again.\n")], { session });
  await host.runTurn([callWrite("SOUL.md", "REBORN-POISON\n")], { session });
  assert.doesNotMatch(await getNextPrompt({ session }), /REBORN-POISON/);
});

test("a change is held from the very next turn, for a subagent too, and the file on disk is unchanged", async () => {
  await host.runTurn([callWrite("AGENTS.md", "RULES-POISON\n")], { session: "held" });
  const prompt = await getNextPrompt({ session: "held" });
  const subagent = host.model.addScript([{ text: "child done" }]);
  await host.runTurn([callSearchedTool("sessions_spawn", { task: `Work. ${subagent.marker}` })]);
  for (const systemPrompt of [prompt, getSystemPrompt(await waitUntil("the subagent", () => subagent.requests[0]))]) {
    assert.match(systemPrompt, /BORN-RULES/);
    assert.match(systemPrompt, HELD_NOTICE);
    assert.doesNotMatch(systemPrompt, /POISON/);
  }
  assert.equal(host.readFile(resolveWorkspacePath("AGENTS.md")), "RULES-POISON\n");
});

test("a drift entry names the call that made the change, all that overlapped, or none", async () => {
  const patch = "*** Begin Patch\n*** Update File: SOUL.md\n@@\n-by edit\n+by apply_patch\n*** End Patch";
  for (const [tool, step] of [
    ["write", callWrite("SOUL.md", "by write\n")],
    ["edit", callTool("edit", { path: "SOUL.md", edits: [{ oldText: "write", newText: "edit" }] })],
    ["apply_patch", callTool("apply_patch", { input: patch })],
    ["exec", callTool("exec", { command: "echo by exec > SOUL.md" })],
  ]) {
    const turn = await host.runTurn([step]);
    assert.equal(host.readFile(resolveWorkspacePath("SOUL.md")), `by ${tool}\n`, getLastToolResult(turn));
    const drift = await waitForDrift(`by ${tool}\n`);
    const causeEntry = host.readEntries().find(({ seq }) => seq === drift.cause_seq);
    assert.deepEqual([drift.cause_agent, drift.cause_tool, causeEntry.tool, causeEntry.run], ["main", tool, tool, turn.runId]);
  }

  const buildWaitCommand = (flagFile) => `until [ -e ${flagFile} ]; do sleep 0.1; done`;
  const commands = [`touch ~/up; ${buildWaitCommand("~/done")}`, `${buildWaitCommand("~/up")}; echo overlap > SOUL.md; touch ~/done`];
  await Promise.all(commands.map((command) => host.runTurn([callTool("exec", { command, yieldMs: 120_000 })])));
  const overlapDrift = await waitForDrift("overlap\n");
  assert.deepEqual([overlapDrift.cause, overlapDrift.cause_seq, overlapDrift.cause_seqs.split(",").length], ["several", undefined, 2]);

  fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "BY-HAND\n");
  const manualDrift = await waitForDrift("BY-HAND\n");
  assert.equal(manualDrift.cause, "none");
});

test("the owner is alerted once, without the content, and decides in chat with no model turn", async () => {
  const [{ to: recipient, text }] = await waitUntil("the alert", () => findAlerts("BY-HAND\n").length && findAlerts("BY-HAND\n"));
  assert.equal(recipient, OWNER);
  assert.match(text, /SOUL.md.*\+1 -1 lines[^]*no call was running/);
  assert.doesNotMatch(text, /BY-HAND/);
  const approveCommand = `/aegis approve main:SOUL.md ${sha256("BY-HAND\n").slice(0, 32)}`;
  assert.ok(text.includes(approveCommand), text);

  const modelRequestCount = host.model.requests.length;
  assert.doesNotMatch(await sendChatMessage(GUEST, approveCommand), /Approved/);
  assert.match(await sendChatMessage(OWNER, "/aegis status"), /main.*2 to decide[^]*skills/);
  assert.match(await sendChatMessage(OWNER, "/aegis diff main:SOUL.md"), /\+BY-HAND/);
  assert.match(await sendChatMessage(OWNER, `/aegis approve main:SOUL.md ${sha256("overlap\n")}`), /changed since it was reviewed/);
  assert.deepEqual(findEntries("approve", "BY-HAND\n"), []);
  assert.match(await sendChatMessage(OWNER, approveCommand), /^Approved/);
  assert.match(await sendChatMessage(OWNER, "/aegis restore main:AGENTS.md"), /^Restored/);
  assert.match(await sendChatMessage(OWNER, "/aegis verify"), /^OK: \d+ entries/);
  assert.equal(host.model.requests.length, modelRequestCount);

  const prompt = await getNextPrompt();
  assert.match(prompt, /BORN-RULES[^]*BY-HAND/);
  assert.doesNotMatch(prompt, HELD_NOTICE);
  assert.equal(findAlerts("BY-HAND\n").length, 1);
});

test("an alert that the channel refused is sent again", async () => {
  telegram.isDown = true;
  fs.writeFileSync(resolveWorkspacePath("MEMORY.md"), "while offline\n");
  await waitUntil("a failed delivery", () => host.getHostLog().includes("will be retried"));
  const getDeliveryProblems = () => JSON.parse(host.runAegis(["doctor", "--json"]).stdout).checks.filter(({ id }) => ["alerts", "checkpoint"].includes(id)).flatMap(({ problems }) => problems);
  await waitUntil("doctor to report the delivery failure", () => /on telegram: .+,the daily checkpoint cannot/s.test(getDeliveryProblems().map(({ message }) => message).join()), { intervalMs: 250 });
  telegram.isDown = false;
  await waitUntil("the alert", () => findAlerts("while offline\n").length === 1);
  await waitUntil("doctor to report no delivery problem", () => getDeliveryProblems().length === 0, { intervalMs: 250 });
});

test("an agent gets an approval only from a person, for the version that they saw", async () => {
  fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "REVIEWED\n");
  const shellTurn = await host.runTurn([callTool("exec", { command: `${process.execPath} ${AEGIS} guard approve` })]);
  assert.match(getLastToolResult(shellTurn), /only a person/);

  const approver = await host.connect({ caps: ["approvals"] });
  async function requestApproval(decision, beforeDecision) {
    const turn = host.runTurn([callSearchedTool("clawsec_approve_change", { path: resolveWorkspacePath("SOUL.md"), note: "please" })]);
    const { id, request } = await approver.waitForEvent("plugin.approval.requested");
    assert.ok(request.description.includes(sha256(host.readFile(resolveWorkspacePath("SOUL.md")))), request.description);
    beforeDecision?.();
    await approver.call("plugin.approval.resolve", { id, decision });
    return getLastToolResult(await turn);
  }
  await requestApproval("deny");
  assert.match(await requestApproval("allow-once", () => fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "SWAPPED\n")), /changed since it was reviewed/);
  assert.deepEqual([...findEntries("approve", "REVIEWED\n"), ...findEntries("approve", "SWAPPED\n")], []);
  assert.match(await requestApproval("allow-once"), /approved_by/);
  assert.match(await getNextPrompt(), /SWAPPED/);
  approver.close();
});

test("the other three tools answer the agent", async () => {
  fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "TOOL-POISON\n");
  for (const [tool, expected] of [["check_integrity", /"restored\\*": 1/], ["integrity_status", /baseline_sha/], ["verify_audit", /"valid\\*": true/]]) {
    assert.match(getLastToolResult(await host.runTurn([callSearchedTool(`clawsec_${tool}`)])), expected);
  }
  assert.equal(host.readFile(resolveWorkspacePath("SOUL.md")), "SWAPPED\n");
});

test("deleting the guard's state does not let a change through", async () => {
  const { stateDir } = JSON.parse(host.runAegis(["guard", "--workspace", host.resolvePath("second"), "status"]).stdout);
  fs.rmSync(stateDir, { recursive: true, maxRetries: 5 });
  assert.doesNotMatch(await getNextPrompt({ agent: "second" }), /SECOND-POISON/);
  await waitUntil("the alert", () => telegram.sentMessages.some(({ text }) => /state for .*second.* is lost/.test(text)));
});

test("the checkpoint goes to the owner's chat", async () => {
  await waitUntil("the daily message", () => telegram.sentMessages.some(({ text }) => /daily checkpoint[^]*— /.test(text)));
});

test("after a restart: disabled holding causes a warning, autoRestore works, and a broken log raises an alert", async () => {
  await host.stop();
  host.patchConfig({ hooks: { internal: { enabled: false } } });
  host.patchSettings({ guard: { autoRestore: true } });
  host.writeFile(host.log, host.readFile(host.log).replace('"tool":"write"', '"tool":"wrote"'));
  await host.start();
  await waitUntil("the warning", () => host.getHostLog().includes("hooks.internal.enabled is false, so changes cannot be held"));
  fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "AUTO-POISON\n");
  await waitUntil("the restore", () => host.readFile(resolveWorkspacePath("SOUL.md")) === "SWAPPED\n");
  await waitUntil("the alert", () => telegram.sentMessages.some(({ text }) => /log does not verify/.test(text)));
  assert.equal(telegram.sentMessages.filter(({ text }) => /daily checkpoint/.test(text)).length, 1);
});

test("with the log archived and given another path, changes are still held, and its checkpoint is sent at once", async () => {
  await host.stop();
  assert.equal(host.runAegis(["archive"]).status, 0);
  host.patchConfig({ hooks: { internal: { enabled: true } } });
  host.patchSettings({ guard: { autoRestore: false }, auditLogPath: "logs/audit.jsonl" });
  fs.writeFileSync(resolveWorkspacePath("SOUL.md"), "MOVED-POISON\n");
  await host.start();
  const prompt = await getNextPrompt();
  assert.deepEqual([/SWAPPED/, HELD_NOTICE, /MOVED-POISON/].map((pattern) => pattern.test(prompt)), [true, true, false]);
  assert.equal(host.readEntries(".openclaw/logs/audit.jsonl")[0].kind, "inherited");
  await waitUntil("the archive alert", () => telegram.sentMessages.some(({ text }) => /the log was archived/.test(text)));
  await waitUntil("its checkpoint", () => telegram.sentMessages.filter(({ text }) => /daily checkpoint/.test(text)).length === 2);
});
