// A log that is too large to be verified whole by default, and the limits on what is replayed or asked.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { createSandbox } from "../support/sandbox.js";
import { createExecCall, createFakeHost, createSpawnCall } from "./host.js";

const sandbox = createSandbox();
const host = createFakeHost(sandbox);
const sessionKey = host.openSession();
const formatRecord = (call) => JSON.stringify({ call: call.id, ...call });
const calls = ["first", "second", "late"].map((id) => ({ ...createExecCall(id), id }));

// The conversation's last call is half a megabyte after its others, and the log's last 4 MiB begin between the two.
host.appendFillerEntries(100);
await sleep(5);
await host.simulateRun(sessionKey, calls.slice(0, 2), { runId: "run" });
host.appendFillerEntries(900);
await host.simulateRun(sessionKey, calls.slice(2), { runId: "run" });
host.appendFillerEntries(Math.floor((3.8 * (1 << 20) * sandbox.readEntries().length) / fs.statSync(sandbox.log).size));
assert.equal(sandbox.runAegis(["checkpoint"]).status, 0);
const [log, checkpoint, messages] = [sandbox.readFile(sandbox.log), sandbox.readFile(`${sandbox.log}.checkpoint`), host.getMessages(sessionKey)];

/** Replays `content` in a copy of the state directory, whose log is transformed by `editLog`. */
function runReplay(content, { editLog = (text) => text, args = [] } = {}) {
  const sandboxCopy = createSandbox();
  fs.cpSync(`${sandbox.state}/aegis`, `${sandboxCopy.state}/aegis`, { recursive: true });
  sandboxCopy.writeFile(`${sandboxCopy.log}.checkpoint`, checkpoint);
  sandboxCopy.writeFile(sandboxCopy.log, editLog(log));
  const file = sandboxCopy.writeFile("input.json", typeof content === "string" ? content : JSON.stringify({ messages: content }));
  const { status, stdout } = sandboxCopy.runAegis(["replay", file, ...args]);
  return { status, stdout };
}

test("the output says from which entry the log was verified, and --full finds damage before it", () => {
  const editLog = (text) => text.replace('"call":"filler_3"', '"call":"filler_X"');
  assert.match(runReplay(messages, { editLog }).stdout, /^OK: 3 of 3 .*\nThe log was verified from entry 64, .*--full/);
  assert.match(runReplay(messages, { editLog, args: ["--full"] }).stdout, /^FAILED: the log does not verify.*\n {2}entry 3: edited/);
});

test("a later call cannot be hidden by editing, or removing, its entries", () => {
  const truncatedMessages = messages.slice(0, 6);
  assert.match(runReplay(truncatedMessages).stdout, /^INCOMPLETE: 2 of 3 calls matched, 1 missing/);
  for (const editLog of [
    (text) => text.replaceAll(/^.*"call":"late".*\n/gm, ""),
    (text) => text.replaceAll(/^.*"call":"late".*\n/gm, (line) => line.replaceAll(/"(run|session|conversation)":"./g, '"$1":"_')),
    (text) => text.slice(0, text.lastIndexOf("\n", text.indexOf('"call":"late"')) + 1),
  ]) {
    const { status, stdout } = runReplay(truncatedMessages, { editLog });
    assert.deepEqual([status, stdout.split("\n")[0]], [1, "FAILED: the log does not verify, so nothing was replayed"]);
  }
});

test("redating the log's first entry does not pass a forged call off as older than the log", () => {
  const forgedMessages = messages.slice(1, 3).map((row) => JSON.parse(JSON.stringify(row).replaceAll(/"(first|run)"/g, '"forged"')));
  const editLog = (text) => text.replace(/"ts":"\d{4}/, '"ts":"2999');
  assert.match(runReplay([...forgedMessages, ...messages], { editLog }).stdout, /^FAILED: the log does not verify/);
});

test("records that leave out the beginning of a run are incomplete, however long ago it began", () => {
  assert.match(runReplay(formatRecord(calls[2])).stdout, /^INCOMPLETE: 1 of 3 calls matched, 2 missing/);
  assert.match(runReplay(calls.map(formatRecord).join("\n")).stdout, /^OK: 3 of 3 .*\nThe whole log was verified/);
});

test("arguments may be nested 512 deep", () => {
  const formatNestedRecord = (depth) => `{"call":"late","tool":"exec","args":${"[".repeat(depth)}${"]".repeat(depth)},"result":1}`;
  assert.deepEqual([512, 513].map((depth) => runReplay(formatNestedRecord(depth)).status), [1, 2]);
});

test("records that share an id are refused before matching them becomes slow", async () => {
  const separateSandbox = createSandbox();
  const separateHost = createFakeHost(separateSandbox);
  const duplicateIdCalls = Array.from({ length: 3200 }, (_, index) => ({ ...createExecCall(String(index)), id: "same" }));
  for (const { args, result } of duplicateIdCalls) separateHost.emitHook("after_tool_call", { toolName: "exec", toolCallId: "same", params: args, result }, {});
  const getReplayStatus = (records) => separateSandbox.runAegis(["replay", separateSandbox.writeFile("input.jsonl", records.map(formatRecord).join("\n"))]).status;
  assert.deepEqual([duplicateIdCalls, duplicateIdCalls.slice(0, 100).toReversed(), [...duplicateIdCalls, ...duplicateIdCalls]].map(getReplayStatus), [0, 0, 2]);
});

test("a claim may have 4,096 bytes", async () => {
  const callerKey = host.openSession();
  const checkClaim = (bytes) => host.callTool(callerKey, "aegis_check_claim", { file: "x".repeat(bytes) });
  await host.simulateRun(callerKey, []);
  assert.equal((await checkClaim(4096)).verdict, "no_record");
  await assert.rejects(checkClaim(4097), { code: "AEGIS_LIMIT" });
});

test("a question may cover 256 subagents", async () => {
  const parentKey = host.openSession();
  const spawnSubagents = (count) => host.simulateRun(parentKey, Array.from({ length: count }, () => createSpawnCall(host.openSession({ spawnedBy: parentKey }))));
  const getAuditTrail = () => host.callTool(parentKey, "aegis_audit_trail", { run: "all", limit: 201 });
  await spawnSubagents(256);
  assert.deepEqual(await getAuditTrail().then(({ calls, left_out }) => [calls.length, left_out]), [200, 56]);
  await spawnSubagents(1);
  await assert.rejects(getAuditTrail(), { code: "AEGIS_LIMIT" });
});
