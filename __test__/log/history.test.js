// Segments, pruning, saved checkpoints and proofs.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { canRunProgram, requireLinuxTool } from "../support/tools.js";
import { appendEntries, assertVerificationFails, assertLogVerifies, runAegisJson, readLines, listSegments, writeLines } from "./helpers.js";

const SMALL_SEGMENTS = { segmentMegabytes: 0.05 };
const GO_PATH = "/usr/share/gocode";
const needsGo = requireLinuxTool("Go with Debian's x/mod", canRunProgram("go", ["version"]) && fs.existsSync(`${GO_PATH}/src/golang.org/x/mod`));

const writeProof = (sandbox, seq, ...flags) => sandbox.writeFile(`proof-${seq}.json`, JSON.stringify(runAegisJson(sandbox, ["prove", String(seq), ...flags])));

/** Verifies `proof` against `key` in an empty sandbox. */
function verifyProof(key, proof, ...flags) {
  const { status, stdout, stderr } = createSandbox().runAegis(["verify", key, "--proof", proof, ...flags]);
  return { status, output: stdout + stderr };
}

test("verify, log and prove cross segments, and each missing segment is detected", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 400, SMALL_SEGMENTS);
  const segments = listSegments(sandbox);
  assert.ok(segments.length >= 3);
  assertLogVerifies(sandbox, 400);
  assert.equal(sandbox.runAegis(["log", "--tool", "exec"]).stdout.trim().split("\n").length, 400);
  for (const seq of [0, 63, 64, 200, 399]) assert.equal(verifyProof(sandbox.publicKey, writeProof(sandbox, seq)).status, 0);
  for (const file of [...segments, sandbox.log]) {
    const firstSeq = sandbox.readEntries(file)[0].seq;
    fs.renameSync(file, sandbox.resolvePath("away"));
    assertVerificationFails(sandbox, file === sandbox.log ? "tail_cut" : "removed", firstSeq);
    fs.renameSync(sandbox.resolvePath("away"), file);
  }
});

test("old segments are removed by a signed prune, after which the first key still verifies", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 10, SMALL_SEGMENTS);
  const firstKey = sandbox.writeFile("first.key", sandbox.readFile(sandbox.publicKey));
  const earlyCheckpoint = sandbox.writeFile("early.txt", sandbox.runAegis(["checkpoint"]).stdout);
  runAegisJson(sandbox, ["key", "rotate"]);
  appendEntries(sandbox, 200, SMALL_SEGMENTS);
  const cutoff = new Date().toISOString();
  appendEntries(sandbox, 300, SMALL_SEGMENTS);
  const segments = listSegments(sandbox);
  assert.deepEqual(runAegisJson(sandbox, ["prune", "--before", "1d"]).files, []);
  const dryRun = runAegisJson(sandbox, ["prune", "--before", cutoff, "--dry-run"]);
  assert.deepEqual(listSegments(sandbox), segments);
  const { files, before: firstRetainedSeq } = runAegisJson(sandbox, ["prune", "--before", cutoff]);
  assert.deepEqual([files, listSegments(sandbox)], [dryRun.files, segments.slice(files.length)]);
  assert.ok(firstRetainedSeq > 12 && firstRetainedSeq <= 212);

  appendEntries(sandbox, 100, SMALL_SEGMENTS);
  for (const key of [firstKey, sandbox.publicKey]) assert.deepEqual(assertLogVerifies(sandbox, 613 - firstRetainedSeq, [key]), ["pruned"]);
  assert.equal(verifyProof(firstKey, writeProof(sandbox, firstRetainedSeq)).status, 0);
  assert.match(sandbox.runAegis(["prove", "3"]).stderr, /no entry 3/);
  assert.match(sandbox.runAegis(["verify", "--checkpoint", earlyCheckpoint]).stderr, /pruned/);
  fs.rmSync(listSegments(sandbox)[0]);
  assertVerificationFails(sandbox, "removed", firstRetainedSeq);
  assert.match(sandbox.runAegis(["prune", "--before", "now"]).stderr, /nothing was pruned/);
});

test("a saved checkpoint catches a history that the key's holder rewrote, cut or replaced", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const [lines, checkpoint] = [readLines(sandbox), sandbox.readFile(`${sandbox.log}.checkpoint`)];
  appendEntries(sandbox, 3);
  const checkpointArgs = ["--checkpoint", sandbox.writeFile("saved.txt", sandbox.runAegis(["checkpoint"]).stdout)];
  appendEntries(sandbox, 3);
  assertLogVerifies(sandbox, 9, checkpointArgs);

  writeLines(sandbox, lines);
  sandbox.writeFile(`${sandbox.log}.checkpoint`, checkpoint);
  assertVerificationFails(sandbox, "tail_cut", 3, checkpointArgs);
  appendEntries(sandbox, 6);
  assertLogVerifies(sandbox, 9);
  assertVerificationFails(sandbox, "forked", 5, checkpointArgs);
  runAegisJson(sandbox, ["archive"]);
  appendEntries(sandbox, 9);
  assert.match(assertVerificationFails(sandbox, "forked", 0, checkpointArgs).message, /check it against the archive/);
});

test("checkpoints are found among a chat's messages, and each is checked", () => {
  const sandbox = createSandbox();
  const createChatMessage = () => (appendEntries(sandbox, 2), `AEGIS: daily checkpoint. Keep this message.\n\`\`\`\n${sandbox.runAegis(["checkpoint"]).stdout}\`\`\`\nSkills: none new\n`);
  const [firstMessage, lines, checkpoint, secondMessage] = [createChatMessage(), readLines(sandbox), sandbox.readFile(`${sandbox.log}.checkpoint`), createChatMessage()];
  const buildCheckpointArgs = (text) => ["--checkpoint", sandbox.writeFile("chat.txt", text)];
  assertLogVerifies(sandbox, 4, buildCheckpointArgs(firstMessage + secondMessage));
  assert.equal(sandbox.runAegis(["verify", ...buildCheckpointArgs(firstMessage + secondMessage.replace(/^— .*$/m, ""))]).status, 2);
  writeLines(sandbox, lines);
  sandbox.writeFile(`${sandbox.log}.checkpoint`, checkpoint);
  assertVerificationFails(sandbox, "tail_cut", 2, buildCheckpointArgs(firstMessage + secondMessage));
});

test("prune refuses an age that could be months or minutes", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 20, { segmentMegabytes: 0.001 });
  for (const age of ["0m", "0M", "0 m ago"]) assert.match(sandbox.runAegis(["prune", "--before", age]).stderr, /months or minutes/);
  assert.deepEqual(runAegisJson(sandbox, ["prune", "--before", "1mo"]).files, []);
  assertLogVerifies(sandbox, 20);
});

test("a proof shows one entry, and its salts open that entry alone", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 20);
  const [unsaltedProof, saltedProofFile] = [sandbox.readFile(writeProof(sandbox, 6)), writeProof(sandbox, 7, "--salts")];
  assert.deepEqual(sandbox.readEntries().filter((entry) => unsaltedProof.includes(entry.signature)).map((entry) => entry.seq), [6]);
  const buildArgsFlag = (value) => ["--args", sandbox.writeFile(`args-${value}.json`, `{ "n": ${value} }\r\n`)];
  assert.equal(verifyProof(sandbox.publicKey, saltedProofFile, ...buildArgsFlag(7), "--result", sandbox.writeFile("result.json", '"ok"')).status, 0);
  assert.equal(verifyProof(sandbox.publicKey, saltedProofFile, ...buildArgsFlag(6)).status, 1);
  assert.match(verifyProof(sandbox.publicKey, sandbox.resolvePath("proof-6.json"), ...buildArgsFlag(6)).output, /no salt for args_hash/);
  const mismatchedSaltsFile = sandbox.writeFile("borrowed.json", JSON.stringify({ ...JSON.parse(unsaltedProof), salts: JSON.parse(sandbox.readFile(saltedProofFile)).salts }));
  assert.equal(verifyProof(sandbox.publicKey, mismatchedSaltsFile, ...buildArgsFlag(6)).status, 1);
});

test("an auditor's usage errors are not reported as tampering", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 200);
  for (const [args, message] of [[[sandbox.publicKey, writeProof(sandbox, 1)], /put --proof before/], [[sandbox.log, sandbox.publicKey], /is not a key file/]]) {
    const { status, stderr } = sandbox.runAegis(["verify", ...args]);
    assert.equal(status, 2);
    assert.match(stderr, message);
  }
  assert.equal(createSandbox().runAegis(["log", "--log", sandbox.log]).stdout.split("\n").length, 201);
});

test("an altered proof fails, and one from before a rotation needs the new key's checkpoint", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 20);
  const firstKey = sandbox.writeFile("first.key", sandbox.readFile(sandbox.publicKey));
  const oldProof = JSON.parse(sandbox.readFile(writeProof(sandbox, 7)));
  runAegisJson(sandbox, ["key", "rotate"]);
  const proof = JSON.parse(sandbox.readFile(writeProof(sandbox, 7)));
  const getExitStatus = (changes, key = sandbox.publicKey) => verifyProof(key, sandbox.writeFile("p.json", JSON.stringify({ ...proof, ...changes }))).status;
  assert.deepEqual([getExitStatus({}), getExitStatus({}, firstKey)], [0, 0]);
  for (const changes of [
    { index: 8 },
    { entry: readLines(sandbox)[8] },
    { entry: proof.entry.replace("exec", "read") },
    { path: proof.path.slice(1) },
    { path: proof.path.toReversed() },
    { checkpoint: proof.checkpoint.replace("\n22\n", "\n23\n") },
    { handovers: [] },
    { checkpoint: oldProof.checkpoint, path: oldProof.path },
  ]) {
    assert.equal(getExitStatus(changes), 1, JSON.stringify(changes));
  }
});

test("a malformed, cut or oversized proof or checkpoint gets exit 2 and its position", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const [proof, checkpoint] = [sandbox.runAegis(["prove", "1"]).stdout, sandbox.runAegis(["checkpoint"]).stdout];
  for (const [flag, text, message] of [
    ["--proof", proof.slice(0, -20), /line \d+ column \d+/],
    ["--proof", proof.replace("aegis-proof/1", "aegis-proof/2"), /line 2/],
    ["--proof", "[".repeat(100_000), /line 1/],
    ["--proof", proof + " ".repeat(4 << 20), /over the limit/],
    ["--checkpoint", checkpoint.split("\n\n")[0], /ends at line 3, before the signature/],
    ["--checkpoint", checkpoint.slice(0, -9), /line 5/],
    ["--checkpoint", checkpoint.replace("\n3\n", "\n03\n"), /line 2/],
    ["--checkpoint", "", /before the log's name/],
    ["--checkpoint", checkpoint + "\n".repeat(64 << 10), /over the limit/],
  ]) {
    const { status, stdout, stderr } = sandbox.runAegis(["verify", flag, sandbox.writeFile("given.txt", text)]);
    assert.deepEqual([status, stdout], [2, ""], stderr);
    assert.match(stderr, /given\.txt/);
    assert.match(stderr, message);
  }
});

test("Go's sumdb accepts the checkpoint, its root and an inclusion proof", needsGo, () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 150);
  const env = { GOPATH: GO_PATH, GO111MODULE: "off", GOFLAGS: "", GOTOOLCHAIN: "local", CGO_ENABLED: "0" };
  const buildResult = sandbox.runProgram("go", ["build", "-o", "check", path.join(ROOT, "__test__/log/sumdb.go")], { env });
  assert.equal(buildResult.status, 0, buildResult.stderr);
  const runGoVerifier = () => sandbox.runProgram(sandbox.resolvePath("check"), [runAegisJson(sandbox, ["key", "show"]).verifier_key, sandbox.log, sandbox.resolvePath("proof-70.json")]);
  writeProof(sandbox, 70);
  assert.equal(runGoVerifier().stdout, "accepted 150\n", runGoVerifier().stderr);
  writeLines(sandbox, readLines(sandbox).toReversed());
  assert.match(runGoVerifier().stderr, /another root/);
});
