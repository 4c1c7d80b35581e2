// How a writer handles a log that was modified by a crash, another tool or an attacker.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { verify } from "../../index.js";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { appendEntries, assertVerificationFails, assertLogVerifies, parseEntryBody, runAegisJson, readLines, createNineFieldLines, openWriter, sha256, signLine, writeKeyPair, writeLines } from "./helpers.js";

const readEntryKinds = (sandbox) => sandbox.readEntries().map((entry) => entry.kind ?? "nine");

test("a half-written last line is kept as evidence, and the log mentions the crash", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const fragment = readLines(sandbox)[1].slice(0, 200);
  fs.appendFileSync(sandbox.log, fragment);
  assert.deepEqual(assertLogVerifies(sandbox, 2), ["torn"]);
  appendEntries(sandbox, 1);
  assert.deepEqual(readEntryKinds(sandbox), ["tool", "tool", "recovery", "tool"]);
  const recoveryEntry = sandbox.readEntries()[2];
  assert.deepEqual([sandbox.readFile(path.join(sandbox.state, recoveryEntry.fragment)), recoveryEntry.fragment_hash], [fragment, sha256(fragment)]);
  assert.match(sandbox.runAegis(["verify"]).stdout, /^OK: 4 entries verified\nnote: .*crash/);
});

test("a last line that lacks only its newline stays an entry", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  sandbox.writeFile(sandbox.log, sandbox.readFile(sandbox.log).trimEnd());
  appendEntries(sandbox, 1);
  assert.deepEqual(readEntryKinds(sandbox), ["tool", "tool", "recovery", "tool"]);
  assert.deepEqual(assertLogVerifies(sandbox, 4), ["crash"]);
});

test("half of a checkpointed line is a cut, not a crash", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  sandbox.writeFile(sandbox.log, sandbox.readFile(sandbox.log).slice(0, -100));
  assertVerificationFails(sandbox, "tail_cut", 2);
  appendEntries(sandbox, 1);
  assertVerificationFails(sandbox, "tail_cut", 2);
});

test("a log cut from 8 entries to 4 fails now and later, until it is archived", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 4);
  const olderCheckpoint = sandbox.readFile(`${sandbox.log}.checkpoint`);
  appendEntries(sandbox, 4);
  const checkpoint = sandbox.readFile(`${sandbox.log}.checkpoint`);
  writeLines(sandbox, readLines(sandbox).slice(0, 4));
  assertVerificationFails(sandbox, "tail_cut", 4);
  for (const count of [1, 200]) {
    appendEntries(sandbox, count);
    assertVerificationFails(sandbox, "tail_cut", 4);
  }
  assert.equal(sandbox.readFile(`${sandbox.log}.checkpoint`), checkpoint);
  assert.equal(readEntryKinds(sandbox).filter((kind) => kind === "break").length, 1);
  sandbox.writeFile(`${sandbox.log}.checkpoint`, olderCheckpoint);
  assertVerificationFails(sandbox, "tail_cut", 4);

  const damagedLog = sandbox.readFile(sandbox.log);
  const archiveResult = runAegisJson(sandbox, ["archive"]);
  assert.equal(sandbox.readFile(archiveResult.log), damagedLog);
  assert.equal(sandbox.readEntries()[0].previous_hash, sha256(damagedLog));
  appendEntries(sandbox, 1);
  assert.deepEqual(assertLogVerifies(sandbox, 2), ["archived"]);
  assertVerificationFails(sandbox, "tail_cut", 4, [archiveResult.public_key, archiveResult.log]);
});

test("a running writer notices a log and checkpoint that were both rolled back", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.append({ tool: "t" });
  const [checkpoint, text] = [await log.flush(), sandbox.readFile(sandbox.log)];
  log.append({ tool: "t" });
  await log.flush();
  sandbox.writeFile(sandbox.log, text);
  sandbox.writeFile(`${sandbox.log}.checkpoint`, checkpoint);
  log.append({ tool: "t" });
  assert.equal(await log.flush(), null);
  assertVerificationFails(sandbox, "tail_cut", 1);
});

test("a missing checkpoint fails on the owner's machine, permanently, and is a note on a copy", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const copiedLog = sandbox.writeFile("copy/audit-log.jsonl", sandbox.readFile(sandbox.log));
  assert.deepEqual(assertLogVerifies(sandbox, 3, [sandbox.publicKey, copiedLog]), ["tail_unchecked"]);
  fs.rmSync(`${sandbox.log}.checkpoint`);
  assertVerificationFails(sandbox, "checkpoint_missing", 3);
  assert.equal(sandbox.runAegis(["verify", sandbox.publicKey, sandbox.log], { env: { OPENCLAW_STATE_DIR: "" } }).status, 1);
  appendEntries(sandbox, 1);
  assertVerificationFails(sandbox, "checkpoint_missing", 3);
});

test("a checkpoint that the key did not sign is never replaced by one that it did", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const [origin, size, root] = readLines(sandbox, `${sandbox.log}.checkpoint`);
  appendEntries(sandbox, 2);
  const signature = readLines(sandbox, `${sandbox.log}.checkpoint`).at(-1);
  writeLines(sandbox, readLines(sandbox).slice(0, 2));
  writeLines(sandbox, [origin, size, root, "", signature], `${sandbox.log}.checkpoint`);
  appendEntries(sandbox, 1);
  assertVerificationFails(sandbox, "checkpoint_forged", 2);
});

test("a forged last entry is not built on, and its anchor is not repeated", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const lastLine = readLines(sandbox)[1];
  const fields = { ...parseEntryBody(lastLine), seq: 2, prev_hash: JSON.parse(lastLine).this_hash, anchor: "a", anchor_state: sha256("x") };
  fs.appendFileSync(sandbox.log, `${signLine(fields, writeKeyPair(createSandbox()))}\n`);
  appendEntries(sandbox, 1);
  assert.deepEqual(sandbox.readEntries().slice(3).map((entry) => [entry.seq, entry.kind, entry.mark_anchors]), [[3, "break", undefined], [4, "tool", undefined]]);
  assertVerificationFails(sandbox, "edited", 2);
});

test("an empty or missing log is not OK", () => {
  const sandbox = createSandbox();
  writeKeyPair(sandbox);
  const runVerifier = () => sandbox.runProgram(process.execPath, [path.join(ROOT, "verify"), sandbox.publicKey, sandbox.log]);
  assert.deepEqual([runVerifier().status, runVerifier().stdout], [2, ""]);
  assert.match(runVerifier().stderr, /does not exist/);
  runAegisJson(sandbox, ["init"]);
  assert.match(runVerifier().stderr, /is empty/);
  appendEntries(sandbox, 2);
  fs.rmSync(sandbox.log);
  assertVerificationFails(sandbox, "tail_cut", 0);
  appendEntries(sandbox, 1);
  assertVerificationFails(sandbox, "tail_cut", 0);
});

for (const firstSeq of [0, 1]) {
  test(`a nine-field log that starts at ${firstSeq} verifies and is continued`, () => {
    const sandbox = createSandbox();
    const reformatLine = (line) => JSON.stringify(JSON.parse(line), Object.keys(JSON.parse(line)).reverse(), 1).replaceAll("\n", "");
    const lines = createNineFieldLines(writeKeyPair(sandbox), 700, firstSeq).map(reformatLine);
    writeLines(sandbox, lines);
    assertLogVerifies(sandbox, 700);
    appendEntries(sandbox, 2);
    assert.deepEqual(readLines(sandbox).slice(0, 700), lines);
    assert.deepEqual(assertLogVerifies(sandbox, 702), []);
    sandbox.writeFile("proof.json", sandbox.runAegis(["prove", "5"]).stdout);
    assert.equal(runAegisJson(sandbox, ["verify", "--proof", "proof.json"]).entry.seq, 5);
  });
}

test("a file that does not verify is kept, and a new chain holds its digest", () => {
  const foreignLog = `${createNineFieldLines(writeKeyPair(createSandbox()), 3).join("\n")}\n`;
  for (const text of [foreignLog, "my notes", "my notes\n"]) {
    const sandbox = createSandbox();
    sandbox.writeFile(sandbox.log, text);
    appendEntries(sandbox, 1);
    const [firstEntry] = sandbox.readEntries();
    assert.deepEqual([firstEntry.kind, firstEntry.reason, firstEntry.previous_hash], ["chain", "unverifiable", sha256(text)]);
    assert.equal(sandbox.readFile(path.join(sandbox.state, firstEntry.archive, "audit-log.jsonl")), text);
    assertLogVerifies(sandbox, 2);
  }
});

test("a log with CRLF and a BOM verifies and is continued", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 70);
  for (const file of [sandbox.log, `${sandbox.log}.checkpoint`]) sandbox.writeFile(file, `\ufeff${sandbox.readFile(file).replaceAll("\n", "\r\n")}\r\n`);
  assert.deepEqual(assertLogVerifies(sandbox, 70), []);
  appendEntries(sandbox, 1);
  assert.deepEqual(assertLogVerifies(sandbox, 71), []);
});

test("flipping any one byte is detected at its entry, even with no checkpoint", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.start({ tool: "é\x1f", callId: "c" });
  log.append({ tool: "exec", result: { details: { exitCode: -1 } }, durationMs: 10 });
  await log.flush();
  const bytes = fs.readFileSync(sandbox.log);
  const assertFlipDetected = async (offset, mask) => {
    const flippedBytes = Buffer.from(bytes);
    flippedBytes[offset] ^= mask;
    const { failure } = await verify({ stateDir: sandbox.state, log: sandbox.writeFile(`copy/${mask}`, flippedBytes) });
    assert.equal(failure?.index, Number(offset > bytes.indexOf("\n")), `byte ${offset}, mask ${mask}`);
  };
  // The masks 0x2a and 0x07 turn a newline into a space and a carriage return.
  for (let offset = 0; offset < bytes.length; offset++) await Promise.all([0x01, 0x20, 0x80, 0x2a, 0x07].map((mask) => assertFlipDetected(offset, mask)));
});
