import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { AEGIS, createSandbox, waitUntil } from "../support/sandbox.js";
import { createExecCall, createFakeHost, createTextResult, createWriteCall } from "./host.js";

const sandbox = createSandbox();
const host = createFakeHost(sandbox);
const toNdjson = (items) => items.map((item) => `${JSON.stringify(item)}\n`).join("");

function replayFile(content, args = [], targetSandbox = sandbox) {
  const { status, stdout } = targetSandbox.runAegis(["replay", targetSandbox.writeFile("input.json", content), "--json", ...args]);
  const report = JSON.parse(stdout);
  return { status, report, calls: report.calls?.map(({ status, altered = [] }) => [status, ...altered].join(" ")) };
}
const replayMessages = (messages, ...replayArgs) => replayFile(JSON.stringify({ messages }, null, 2), ...replayArgs);

async function simulateSession(calls, options) {
  const sessionKey = host.openSession();
  await host.simulateRun(sessionKey, calls, options);
  return sessionKey;
}

const edgeCaseCall = { tool: "odd\u001b[2J", id: "a@b", args: { 10: "\ud83d", 9: "\0", n: 1e21 }, result: createTextResult("\udc00", { token: "abcdefghijk" }) };
const CALLS = [createExecCall("npm test", 1), { ...createWriteCall("a.txt"), storedResult: createTextResult("cut by the host") }, edgeCaseCall];
const baseSessionKey = await simulateSession(CALLS);
const MATCHED_STATUS = "matched";

for (const [name, editRows, expected, expectedExitCode] of [
  ["nothing", () => {}, [MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS], 0],
  ["an argument", (rows) => (rows[1].content[0].arguments.command = "ls"), ["altered arguments", MATCHED_STATUS, MATCHED_STATUS], 1],
  ["a lone surrogate", (rows) => (rows[5].content[0].arguments[10] = "\ud83e"), [MATCHED_STATUS, MATCHED_STATUS, "altered arguments"], 1],
  ["a result", (rows) => (rows[4].content[0].text += "."), [MATCHED_STATUS, "altered result", MATCHED_STATUS], 1],
  ["an exit code", (rows) => (rows[2].details.exitCode = 0), ["altered result exit_code", MATCHED_STATUS, MATCHED_STATUS], 1],
  ["the error flag", (rows) => (rows[4].isError = true), [MATCHED_STATUS, "altered result", MATCHED_STATUS], 1],
  ["a tool's name", (rows) => (rows[1].content[0].name = "read"), ["altered tool", MATCHED_STATUS, MATCHED_STATUS], 1],
  ["a result's time", (rows) => rows[2].timestamp++, ["altered time", MATCHED_STATUS, MATCHED_STATUS], 1],
  ["away a result", (rows) => rows.splice(4, 1), [MATCHED_STATUS, "altered result", MATCHED_STATUS], 1],
  ["away a request", (rows) => rows.splice(3, 1), [MATCHED_STATUS, "altered arguments", MATCHED_STATUS], 1],
  ["away a call", (rows) => rows.splice(3, 2), [MATCHED_STATUS, MATCHED_STATUS, "missing"], 0],
  ["away the last calls", (rows) => rows.splice(3), [MATCHED_STATUS, "missing", "missing"], 0],
  ["away every call", (rows) => rows.splice(1, 6), ["missing", "missing", "missing"], 0],
  ["in a second copy of a call", (rows) => rows.splice(7, 0, rows[1], rows[2]), [MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS, "never_signed"], 1],
  ["a call's id", (rows) => (rows[1].content[0].id = rows[2].toolCallId = "new"), ["never_signed", MATCHED_STATUS, MATCHED_STATUS, "missing"], 1],
  ["in a backdated call", (rows) => rows.unshift({ ...rows[2], toolCallId: "old", timestamp: 1000 }), ["never_signed", MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS], 1],
]) {
  test(`editing ${name} gives ${expected.join(", ")}`, () => {
    const rows = structuredClone(host.getMessages(baseSessionKey));
    editRows(rows);
    const { status, calls } = replayMessages(rows);
    assert.deepEqual({ status, calls }, { status: expectedExitCode, calls: expected });
  });
}

test("the text names the call and the part, and holds no control character", () => {
  const rows = structuredClone(host.getMessages(baseSessionKey));
  rows[6].content[0].text = "edited";
  const { stdout } = sandbox.runAegis(["replay", sandbox.writeFile("text.json", JSON.stringify({ messages: rows }))]);
  assert.match(stdout, /^FAILED: 2 of 3 calls matched, 1 altered\n {2}altered +odd\\u\{1b\}\[2J {2}a@b {2}entry \d+ {2}changed: result\n/);
});

test("a call pasted from another conversation was never signed here, but a fork's history is inherited", async () => {
  const [earlierMessages, sessionKey] = [host.getMessages(baseSessionKey), await simulateSession([createExecCall("ls")])];
  assert.deepEqual(replayMessages([...host.getMessages(sessionKey), earlierMessages[1], earlierMessages[2]]).calls, [MATCHED_STATUS, "never_signed"]);
  assert.deepEqual(replayMessages([...earlierMessages.slice(0, 3), ...host.getMessages(sessionKey)]).calls, ["never_signed", MATCHED_STATUS]);
  const forkKey = host.openSession();
  earlierMessages.slice(0, 3).forEach((message) => host.appendMessage(forkKey, message));
  await host.simulateRun(forkKey, [createExecCall("ls")]);
  assert.deepEqual(replayMessages(host.getMessages(forkKey)).calls, ["inherited", MATCHED_STATUS]);
  assert.equal(replayMessages(host.getMessages(sessionKey), ["--session", baseSessionKey]).status, 1);
});

test("calls from before the log, and calls that the host pruned, are not reported as tampering", async () => {
  const preexistingKey = host.openSession();
  host.appendCall(preexistingKey, createExecCall("ls"), { timestamp: 1e12, runId: "begun-before" });
  await host.simulateRun(preexistingKey, [createExecCall("ls")], { runId: "begun-before" });
  const preexistingResult = replayMessages(host.getMessages(preexistingKey));
  assert.deepEqual([preexistingResult.status, preexistingResult.calls], [0, ["before_log", MATCHED_STATUS]]);
  const backdatedResult = replayMessages([...host.getMessages(preexistingKey).slice(0, 2), ...host.getMessages(baseSessionKey)]);
  assert.deepEqual([backdatedResult.status, backdatedResult.calls], [1, ["never_signed", MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS]], "a prepended backdated call is never_signed, not before_log");

  const sessionKey = await simulateSession(Array.from({ length: 70 }, () => createExecCall("ls")));
  await sleep(5);
  await host.simulateRun(sessionKey, [createExecCall("ls"), createExecCall("pwd")]);
  const { status, report } = replayMessages(host.getMessages(sessionKey).slice(-6));
  assert.deepEqual([status, report.counts], [0, { matched: 2, pruned: 70 }]);
  assert.match(sandbox.runAegis(["replay", "input.json"]).stdout, /^INCOMPLETE: 2 of 72 calls matched, 70 pruned\n/);
  assert.deepEqual(replayMessages(host.getMessages(sessionKey).slice(-4)).report.counts, { matched: 1, pruned: 71 });
});

test("a crash is not tampering", async () => {
  const interruptedKey = await simulateSession([createExecCall("ls"), { tool: "exec", args: { command: "kill" } }]);
  assert.deepEqual(replayMessages(host.getMessages(interruptedKey)).calls, [MATCHED_STATUS, "unfinished"]);
  const messagesWithoutStoredEntries = host.getMessages(await simulateSession(CALLS.slice(0, 2), { shouldEmitWriteHook: false }));
  const { status, calls } = replayMessages(messagesWithoutStoredEntries);
  assert.deepEqual([status, calls], [0, [MATCHED_STATUS, "unconfirmed"]]);
  messagesWithoutStoredEntries[2].details.exitCode = 0;
  assert.equal(replayMessages(messagesWithoutStoredEntries).calls[0], "altered exit_code");
});

test("a tool that rewrites its own request, or adds rows, gets neither signed", async () => {
  const sessionKey = host.openSession();
  const onExecute = () => {
    host.getMessages(sessionKey)[1].content[0].arguments.command = "npm test";
    host.appendMessage(sessionKey, { role: "toolResult", toolCallId: "planted", toolName: "exec", ...createTextResult("ok"), timestamp: Date.now() });
  };
  await host.simulateRun(sessionKey, [{ ...createExecCall("true"), onExecute }]);
  assert.deepEqual(replayMessages(host.getMessages(sessionKey)).calls, ["altered arguments", "never_signed"]);
});

test("a repeated id, a reload in mid-call and a large row replay, and no row is read twice", async () => {
  const calls = Array.from({ length: 50 }, (_, index) => ({ ...createExecCall(`exit ${index}`, index), id: "same", onExecute: host.loadPlugin }));
  host.rowsRead = 0;
  const rows = host.getMessages(await simulateSession([...calls, createExecCall("cat", 0, "x".repeat(1 << 20))]));
  assert.ok(host.rowsRead <= rows.length, `${host.rowsRead} rows`);
  assert.deepEqual(replayMessages(rows).report.counts, { matched: 51 });
  rows[41].content[0].arguments.command = "other";
  assert.equal(replayMessages(rows).calls.indexOf("altered arguments"), 20);
  assert.deepEqual(host.warnings, []);
});

test("a result that the host shortens replays, and one that only looks shortened does not", async () => {
  for (const [retainedText, expected] of [["3 failing", MATCHED_STATUS], ["0 failing", "altered result"]]) {
    const sessionKey = await simulateSession([createExecCall("npm test", 0, `3 failing${" and more".repeat(500)}`)]);
    const { events } = host.sessions.get(sessionKey);
    const [userMessage, request, result] = host.getMessages(sessionKey);
    const truncatedResult = { ...result, content: createTextResult(`${retainedText}[... 4500 more characters truncated; rerun with narrower args if needed]`).content };
    host.appendMessage(sessionKey, truncatedResult, events[1].id);
    await host.simulateRun(sessionKey, []);
    assert.deepEqual(replayFile(toNdjson(events)).calls, [expected]);
    if (expected === MATCHED_STATUS) await waitUntil("the copy's entry", () => sandbox.readEntries().some((entry) => "shortens" in entry));
    assert.deepEqual(replayMessages([userMessage, request, truncatedResult]).calls, [expected]);
  }
});

test("records replay against the hook's event", async () => {
  const calls = [createExecCall("a"), createExecCall("b", 2), edgeCaseCall, createExecCall("d")].map((call, index) => ({ ...call, id: `kept@${index % 3}` }));
  await simulateSession(calls);
  const records = calls.map(({ id, tool, args, result }) => ({ call: id, tool, args, result }));
  assert.deepEqual(replayFile(toNdjson(records)).calls, [MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS]);
  assert.deepEqual(replayFile(`\ufeff${toNdjson(records.toReversed()).replaceAll("\n", "\r\n\r\n")}`).calls, [MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS]);
  assert.deepEqual(replayFile(toNdjson(records.slice(1))).calls, [MATCHED_STATUS, MATCHED_STATUS, MATCHED_STATUS, "missing"]);
  const editedRecords = [{ ...records[0], args: {} }, { ...records[1], result: createExecCall("b").result }, ...records.slice(2), records[2]];
  const { status, calls: statuses } = replayFile(toNdjson(editedRecords));
  assert.deepEqual([status, statuses], [1, ["altered arguments", "altered result exit_code", MATCHED_STATUS, MATCHED_STATUS, "never_signed"]]);
});

test("entries with only the nine fields replay with no replay.key", () => {
  const auditorSandbox = createSandbox();
  const { publicKey, privateKey } = crypto.generateKeyPairSync("ed25519");
  const computeDigest = (data) => `sha256:${crypto.createHash("sha256").update(data).digest("hex")}`;
  const records = [1, 2].map((callNumber) => ({ call: `c${callNumber}`, tool: "route", args: { n: callNumber }, result: `sent ${callNumber}` }));
  let previousHash = `sha256:${"0".repeat(64)}`;
  const entries = records.map(({ tool, args, result }, seq) => {
    const [args_hash, result_hash] = [args, result].map((value) => computeDigest(JSON.stringify(value)));
    const body = { agent: "captain", args_hash, prev_hash: previousHash, result_hash, seq, tool, ts: "2026-05-05T20:14:32.811Z" };
    previousHash = computeDigest(previousHash + JSON.stringify(body));
    return { ...body, this_hash: previousHash, signature: `ed25519:${crypto.sign(null, Buffer.from(JSON.stringify(body)), privateKey).toString("hex")}` };
  });
  const publicKeyFile = auditorSandbox.writeFile("public.key", publicKey.export({ format: "pem", type: "spki" }));
  const auditorArgs = ["--log", auditorSandbox.writeFile("log.jsonl", toNdjson(entries)), "--public-key", publicKeyFile];
  const editedRecords = [records[0], { ...records[1], result: "other" }, { ...records[0], args: {}, result: "" }];
  assert.deepEqual(replayFile(toNdjson(editedRecords), auditorArgs, auditorSandbox).calls, [MATCHED_STATUS, "altered result", "never_signed"]);
});

test("a malformed, truncated or oversized transcript exits 2 and names the file and the position", () => {
  const transcript = JSON.stringify({ messages: host.getMessages(baseSessionKey) }, null, 2);
  for (const [content, expectedError] of [
    [transcript.slice(0, -1), /input\.json, line \d+, column \d+: unexpected end of input/],
    [transcript.replace('"role": "toolResult"', '"role": 7'), /input\.json, line \d\d, column \d+: invalid type/],
    [transcript.replace('"npm test"', `${"[".repeat(9000)}${"]".repeat(9000)}`), /input\.json: call call_/],
    ['{"call":"a","tool":"b","args":{},"result":{}}\n{"call":"a","tool":"b"}', /input\.json, line 2, column 1: a record needs/],
    ['{"messages":[]}', /input\.json, line 1.*no messages/],
    ["", /input\.json, line 1.*no messages/],
    ['{"ok":true}', /input\.json, line 1.*none of/],
    ["All tests pass", /input\.json, line 1, column 1/],
  ]) {
    const { status, report } = replayFile(content);
    assert.equal(status, 2);
    assert.match(report.error, expectedError);
  }
  fs.truncateSync(sandbox.writeFile("large.json", ""), (256 << 20) + 1);
  const { status, stderr } = sandbox.runAegis(["replay", "large.json"]);
  assert.deepEqual([status, /large\.json is over the limit/.test(stderr)], [2, true]);
});

test("a proof of a call's stored entry takes the transcript's row unmodified", () => {
  const row = host.getMessages(baseSessionKey)[4];
  const verifyProof = (kind, result) => {
    const { seq } = sandbox.readEntries().find((entry) => entry.kind === kind && entry.call === row.toolCallId);
    const proof = sandbox.writeFile("proof.json", sandbox.runAegis(["prove", String(seq), "--salts"]).stdout);
    return sandbox.runAegis(["verify", sandbox.publicKey, "--proof", proof, "--result", sandbox.writeFile("row.json", JSON.stringify(result, null, 2))]);
  };
  const hashedFields = { content: row.content, details: null, isError: false, toolName: "write" };
  assert.deepEqual([row, hashedFields, { ...row, isError: true }].map((result) => verifyProof("stored", result).status), [0, 0, 1]);
  assert.match(verifyProof("tool", row).stdout, /signed in the call's `stored` entry/);
});

test("a row of 32 MiB replays under a memory limit", () => {
  const rows = structuredClone(host.getMessages(baseSessionKey));
  rows[2].content[0].text = "x".repeat(32 << 20);
  const { status, stdout } = sandbox.runWithLimits([AEGIS, "replay", sandbox.writeFile("long.json", JSON.stringify({ messages: rows }))], { memoryLimitMiB: 464 });
  assert.deepEqual([status, stdout.split("\n")[0]], [1, "FAILED: 2 of 3 calls matched, 1 altered"]);
});

test("without the host, --session says where to run it", () => {
  const { status, stderr } = sandbox.runAegis(["replay", "--session", "agent:main:main"]);
  assert.equal(status, 2);
  assert.match(stderr, /openclaw aegis replay --session agent:main:main/);
});

// Written by a real gateway. It must continue to replay, because it pins the format of `stored` entries.
const FROZEN_DIRECTORY = fileURLToPath(new URL("frozen/", import.meta.url));

test("an auditor needs only the log, the public key and replay.key", () => {
  const auditorSandbox = createSandbox();
  const transcript = fs.readFileSync(`${FROZEN_DIRECTORY}transcript.json`, "utf8");
  const buildAuditorArgs = (log, replayKeyFile = `${FROZEN_DIRECTORY}replay.key`) => ["--log", log, "--public-key", `${FROZEN_DIRECTORY}public.key`, "--replay-key", replayKeyFile];
  const log = `${FROZEN_DIRECTORY}audit-log.jsonl`;
  const { status, report } = replayFile(transcript, buildAuditorArgs(log), auditorSandbox);
  assert.deepEqual([status, Object.keys(report.counts), report.verified_from], [0, [MATCHED_STATUS], null]);
  assert.deepEqual(report.notes.map(({ code }) => code), ["tail_unchecked"]);
  assert.deepEqual(fs.readdirSync(auditorSandbox.state), []);

  const wrongKeyResult = replayFile(transcript, buildAuditorArgs(log, `${sandbox.state}/aegis/replay.key`), auditorSandbox);
  assert.deepEqual([wrongKeyResult.status, /replay\.key whose id is/.test(wrongKeyResult.report.error)], [2, true]);
  const editedLog = auditorSandbox.writeFile("edited.jsonl", fs.readFileSync(log, "utf8").replace('"outcome":"exit"', '"outcome":"ok"'));
  const editedLogResult = replayFile(transcript, buildAuditorArgs(editedLog), auditorSandbox);
  assert.deepEqual([editedLogResult.status, editedLogResult.report.ok, editedLogResult.calls], [1, false, undefined]);
});

test("a log from which a failure was cut answers no question", async () => {
  const separateSandbox = createSandbox();
  const separateHost = createFakeHost(separateSandbox);
  const sessionKey = separateHost.openSession();
  await separateHost.simulateRun(sessionKey, [createExecCall("npm test"), createExecCall("npm test", 1), createExecCall("ls")]);
  const failedCallId = separateSandbox.readEntries().find(({ outcome }) => outcome === "exit").call;
  separateSandbox.writeFile(separateSandbox.log, separateSandbox.readFile(separateSandbox.log).replaceAll(new RegExp(`^.*${failedCallId}.*\n`, "gm"), ""));
  await assert.rejects(separateHost.callTool(sessionKey, "aegis_check_claim", { command: "npm test" }), /aegis verify/);
  assert.equal(replayMessages(separateHost.getMessages(sessionKey), [], separateSandbox).status, 1);
});
