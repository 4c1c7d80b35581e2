// Cosignatures, against a real witness.
import assert from "node:assert/strict";
import fs from "node:fs";
import http from "node:http";
import { test } from "node:test";
import { createFakeHost } from "../inspector/host.js";
import { listenOnLoopback } from "../support/loopback.js";
import { AEGIS, createSandbox } from "../support/sandbox.js";
import { appendEntries, assertVerificationFails, assertLogVerifies, runAegisJson, readLines, writeLines } from "./helpers.js";
import { createWitness, needsWitness } from "./witness.js";

const getWitnessProblem = (sandbox) => runAegisJson(sandbox, ["status"], 1).witnesses[0].problem;

async function createWitnessedLog(t) {
  const sandbox = createSandbox();
  const witness = await createWitness(t, sandbox);
  sandbox.writeSettings({ witnesses: [witness.settings] });
  appendEntries(sandbox, 3);
  witness.trustLog(runAegisJson(sandbox, ["key", "show"]).verifier_key);
  await witness.start();
  return { sandbox, witness };
}

test("growth is cosigned, across segments, a prune and a new key", needsWitness, async (t) => {
  const { sandbox, witness } = await createWitnessedLog(t);
  const witnessArgs = ["--witness", witness.settings.key];
  assertVerificationFails(sandbox, "not_witnessed", 3, witnessArgs);
  let logSize = 3;
  for (const entryCount of [0, 1, 4, 150, 13]) {
    appendEntries(sandbox, entryCount, { segmentMegabytes: 0.02 });
    assert.match(sandbox.runAegis(["checkpoint"]).stdout, /\n— witness\.example\/w1 /);
    assert.equal(runAegisJson(sandbox, ["status"]).witnesses[0].cosigned, (logSize += entryCount));
  }
  assert.deepEqual(assertLogVerifies(sandbox, logSize, witnessArgs).at(-1), "witnessed");
  const proof = sandbox.writeFile("proof.json", sandbox.runAegis(["prove", "70"]).stdout);
  assert.equal(createSandbox().runAegis(["verify", sandbox.publicKey, "--proof", proof, ...witnessArgs]).status, 0);

  appendEntries(sandbox, 100, { segmentMegabytes: 0.02 });
  assert.ok(runAegisJson(sandbox, ["prune", "--before", "now"]).before <= logSize);
  const { verifier_key } = runAegisJson(sandbox, ["key", "rotate"]);
  sandbox.runAegis(["checkpoint"]);
  assert.ok(getWitnessProblem(sandbox).message.includes(verifier_key));
  witness.trustLog(verifier_key);
  await witness.start();
  sandbox.runAegis(["checkpoint"]);
  assert.equal(runAegisJson(sandbox, ["status"]).witnesses[0].cosigned, logSize + 103);
});

for (const [name, count] of [["shorter", 1], ["as long", 3], ["longer", 9]]) {
  test(`a log rewritten with the right key is caught when it is ${name}`, needsWitness, async (t) => {
    const { sandbox, witness } = await createWitnessedLog(t);
    const [lines, checkpoint] = [readLines(sandbox), sandbox.readFile(`${sandbox.log}.checkpoint`)];
    appendEntries(sandbox, 3);
    sandbox.runAegis(["checkpoint"]);
    writeLines(sandbox, lines);
    sandbox.writeFile(`${sandbox.log}.checkpoint`, checkpoint);
    appendEntries(sandbox, count);
    assert.match(runAegisJson(sandbox, ["verify"], 1).failure.message, /cosigned by witness\.example/);
    const host = createFakeHost(sandbox, { witnesses: [witness.settings] });
    await assert.rejects(host.callTool(host.openSession(), "aegis_audit_trail", {}), /does not verify.*cosigned by witness\.example/);

    // An attacker who also removes the cosignature is detected by the checkpoint that the witness stored.
    for (const file of fs.readdirSync(sandbox.state).filter((name) => name.includes(".witness-"))) fs.rmSync(`${sandbox.state}/${file}`);
    sandbox.runAegis(["checkpoint"]);
    await witness.stop();
    sandbox.runAegis(["checkpoint"]);
    assert.equal(getWitnessProblem(sandbox).conflict, true);
    assert.match(assertVerificationFails(sandbox, "forked", 3 + count).message, /remembers another history/);
  });
}

test("a witness that is down or wrong shows in status, and does not fail the log", needsWitness, async (t) => {
  const { sandbox, witness } = await createWitnessedLog(t);
  const otherWitness = await createWitness(t, createSandbox());
  const failingServer = http.createServer((_, response) => response.writeHead(503).end("\x1b[2J"));
  t.after(() => failingServer.close());
  for (const [settings, message] of [
    [otherWitness.settings, /no answer from/],
    [{ ...witness.settings, key: otherWitness.settings.key }, /not signed by the pinned key/],
    [{ ...witness.settings, url: `http://127.0.0.1:${await listenOnLoopback(failingServer)}` }, /HTTP status 503/],
  ]) {
    sandbox.writeSettings({ witnesses: [settings] });
    const { status, stderr } = await sandbox.spawnProgram(process.execPath, [AEGIS, "checkpoint"]).done;
    assert.equal(status, 0);
    assert.match(stderr, message);
    assert.match(getWitnessProblem(sandbox).message, message);
    assert.deepEqual(assertLogVerifies(sandbox, 3), ["unwitnessed"]);
  }
});
