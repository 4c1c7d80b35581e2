// Frozen files of format 1, which every later release must read, and on which the two verifiers must agree.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { verify } from "../../index.js";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { appendEntries, assertLogVerifies, runAegisJson } from "./helpers.js";

const { cases, lines } = JSON.parse(fs.readFileSync(new URL("vectors.json", import.meta.url), "utf8"));

for (const { name, key, files, expect: expected } of cases) {
  test(`both verifiers: ${name}`, async () => {
    const sandbox = createSandbox();
    for (const [file, parts] of Object.entries(files)) sandbox.writeFile(file, parts.map((part) => (typeof part === "number" ? `${lines[part]}\n` : part)).join(""));
    const [publicKey, log] = [sandbox.writeFile("key", Buffer.from(key, "hex")), sandbox.resolvePath("log")];

    const actualResult = await verify({ stateDir: sandbox.state, publicKey, log }).then(
      ({ entries, failure }) => (failure ? { index: failure.index, reason: failure.reason } : { entries }),
      (error) => (error.code === "AEGIS_INVALID" ? "error" : error),
    );
    assert.deepEqual(actualResult, expected);

    const { status, stdout } = sandbox.runProgram(process.execPath, [path.join(ROOT, "verify/reference.js"), publicKey, log]);
    const [expectedStatus, expectedPrefix] = expected === "error" ? [2, ""] : expected.reason ? [1, `FAIL: entry ${expected.index}:`] : [0, `OK: ${expected.entries} entries verified`];
    assert.deepEqual([status, stdout.slice(0, expectedPrefix.length)], [expectedStatus, expectedPrefix], stdout);
  });
}

/** The fixture's keys are 32 bytes of 1 and of 2. */
function createFrozenSandbox() {
  const sandbox = createSandbox();
  fs.cpSync(new URL("format-1", import.meta.url), sandbox.state, { recursive: true });
  sandbox.writeFile(".openclaw/aegis/private.key", Buffer.alloc(32, 1), { mode: 0o600 });
  sandbox.writeFile(".openclaw/aegis/replay.key", Buffer.alloc(32, 2), { mode: 0o600 });
  return sandbox;
}

test("a frozen log is continued, and its digests and pseudonyms still open", () => {
  const sandbox = createFrozenSandbox();
  appendEntries(sandbox, 1);
  assert.deepEqual(assertLogVerifies(sandbox, 5), []);
  assert.equal(sandbox.runAegis(["log", "--session", "agent:main:main"]).stdout.trim().split("\n").length, 4);
  const args = sandbox.writeFile("args.json", '{"command":"TOKEN=zyxw9876vuts echo é\\ud83d"}');
  const valueArgs = ["--args", args, "--result", sandbox.writeFile("result.json", '{"9":2,"10":1}')];
  sandbox.writeFile("fresh.json", sandbox.runAegis(["prove", "3", "--salts"]).stdout);
  for (const proof of [".openclaw/proof.json", "fresh.json"]) {
    assert.deepEqual(runAegisJson(sandbox, ["verify", "--proof", proof, ...valueArgs]).opened, ["args_hash", "result_hash"]);
  }
});

test("a frozen witness response still verifies", () => {
  const sandbox = createFrozenSandbox();
  runAegisJson(sandbox, ["init"]);
  assert.deepEqual(assertLogVerifies(sandbox, 4, ["--witness", "witness.example+ade2488a+BO1JKMYo0cLG6ukDOJBZlWEpWSc6XGP5NjbBRhSshzfR"]), ["witnessed"]);
});

test("`node verify` and `node verify.js` print the fixed first line, or JSON", () => {
  const sandbox = createFrozenSandbox();
  runAegisJson(sandbox, ["init"]);
  for (const entry of ["verify", "verify.js", "verify/"]) {
    const runVerifier = (...flags) => sandbox.runProgram(process.execPath, [entry, sandbox.publicKey, sandbox.log, ...flags], { cwd: ROOT }).stdout;
    assert.equal(runVerifier(), "OK: 4 entries verified\n");
    assert.deepEqual(JSON.parse(runVerifier("--json")), { ok: true, entries: 4, failure: null, notes: [] });
  }
});
