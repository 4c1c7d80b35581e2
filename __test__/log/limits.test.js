// Each stated limit of the log and the settings, at the limit and one over it, with memory and CPU time restricted.
import assert from "node:assert/strict";
import { test } from "node:test";
import { AEGIS, createSandbox } from "../support/sandbox.js";
import { appendEntries, buildScriptArgs, signLine, writeKeyPair, writeLines, ZERO_HASH } from "./helpers.js";

const [KIB, MIB] = [1 << 10, 1 << 20];
const padText = (text, bytes) => text + "\n".repeat(bytes - Buffer.byteLength(text));

/** `runWithInputSize(size)` runs a command on an input of that size. */
function assertLimit(limit, runWithInputSize, expectedError, expectedStatus = 2) {
  const [atLimitResult, overLimitResult] = [runWithInputSize(limit), runWithInputSize(limit + 1)];
  assert.deepEqual([atLimitResult.status, overLimitResult.status], [0, expectedStatus], atLimitResult.stdout + atLimitResult.stderr + overLimitResult.stdout + overLimitResult.stderr);
  assert.match(overLimitResult.stdout + overLimitResult.stderr, expectedError);
}

test("a line of 1 MiB", () => {
  const sandbox = createSandbox();
  const key = writeKeyPair(sandbox);
  const createLine = (tool) => signLine({ agent: "a", tool, ts: "2026-01-01T00:00:00Z", seq: 0, prev_hash: ZERO_HASH, args_hash: ZERO_HASH, result_hash: ZERO_HASH }, key);
  const verifyLine = (bytes) => (writeLines(sandbox, [createLine("t".repeat(bytes - createLine("").length))]), sandbox.runWithLimits([AEGIS, "verify"]));
  assertLimit(MIB, verifyLine, /entry 0: .*over the limit of 1 MiB/, 1);
});

test("a checkpoint and a key file of 64 KiB, and a proof of 4 MiB", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const [checkpoint, proof, key] = [sandbox.runAegis(["checkpoint"]).stdout, sandbox.runAegis(["prove", "1"]).stdout, sandbox.readFile(sandbox.publicKey)];
  const createVerifier = (text, ...flag) => (bytes) => sandbox.runWithLimits([AEGIS, "verify", ...flag, sandbox.writeFile("input", padText(text, bytes))]);
  assertLimit(64 * KIB, createVerifier(checkpoint, "--checkpoint"), /input is over the limit of 65536 bytes/);
  assertLimit(64 * KIB, createVerifier(key), /input is not a key file/);
  assertLimit(4 * MIB, createVerifier(proof, "--proof"), /input is over the limit of 4194304 bytes/);
});

test("a proven value of 64 MiB, or of 512 levels", () => {
  const sandbox = createSandbox();
  const createNestedArray = (depth) => "[".repeat(depth) + "]".repeat(depth);
  assert.equal(sandbox.runWithLimits(buildScriptArgs(`log.append({ tool: "t", args: "a".repeat(${64 * MIB - 2}), result: ${createNestedArray(512)} })`), { memoryLimitMiB: 512 }).status, 0);
  const proof = sandbox.writeFile("proof.json", sandbox.runAegis(["prove", "0", "--salts"]).stdout);
  const verifyValue = (flag, text) => sandbox.runWithLimits([AEGIS, "verify", "--proof", proof, flag, sandbox.writeFile("value.json", text)], { memoryLimitMiB: 512 });
  assertLimit(64 * MIB, (bytes) => verifyValue("--args", `"${"a".repeat(bytes - 2)}"`), /value.json is over the limit/);
  assertLimit(512, (depth) => verifyValue("--result", createNestedArray(depth)), /nesting deeper than 512 levels/);
});

test("a call's value of any depth is signed, and an id of over 256 bytes by its pseudonym", () => {
  const sandbox = createSandbox();
  const code = `let args = []; for (let index = 0; index < 200_000; index++) args = [args];
    for (const bytes of [256, 257]) log.append({ tool: "t".repeat(bytes), args });`;
  assert.equal(sandbox.runWithLimits(buildScriptArgs(code)).status, 0);
  assert.deepEqual(sandbox.readEntries().map(({ tool }) => tool.length), [256, 24]);
});

test("settings of 8 MiB, 100 levels or 10 includes", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  const verifyWithSettings = (text) => (sandbox.writeFile(".openclaw/openclaw.json", text), sandbox.runWithLimits([AEGIS, "verify"]));
  const verifyWithNesting = (depth) => verifyWithSettings(`{a: ${"[".repeat(depth)}${"]".repeat(depth)}}`);
  assertLimit(8 * MIB, (bytes) => verifyWithSettings(padText("{}", bytes)), /openclaw.json is over the limit/);
  assertLimit(100, verifyWithNesting, /openclaw.json: nesting deeper than 100 levels/);
  assert.equal(verifyWithNesting(1_000_000).status, 2);
  function verifyWithIncludes(depth) {
    for (let level = 1; level <= depth; level++) sandbox.writeFile(`.openclaw/${level}.json`, level < depth ? `{$include: "${level + 1}.json"}` : "{}");
    return verifyWithSettings('{$include: "1.json"}');
  }
  assertLimit(10, verifyWithIncludes, /\$include nests too deeply/);
});
