// An I/O error or SIGKILL at each syscall of each operation that changes the log.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { verify } from "../../index.js";
import { forEachInjectedFault, needsFaketime, needsStrace } from "../support/inject.js";
import { AEGIS, createSandbox } from "../support/sandbox.js";
import { appendEntries, assertLogVerifies, runAegisJson, readLines, openWriter, buildScriptArgs } from "./helpers.js";

const TINY_SEGMENTS = { segmentMegabytes: 0.001 };
const buildAppendArgs = (options) => buildScriptArgs('for (const callId of ["a", "b"]) fs.writeSync(1, `${log.append({ tool: "t", callId })} ${callId}\\n`);', options);

/** The text of every log file in the state directory, including archived ones. */
function readAllLogText(sandbox) {
  const files = fs.readdirSync(sandbox.state, { recursive: true }).filter((file) => /audit-log\.jsonl(\.\d+|\.fragment-\d+)?$/.test(file));
  return files.map((file) => sandbox.readFile(path.join(sandbox.state, file))).join("\n");
}

for (const [name, args, prepareLog = (sandbox) => appendEntries(sandbox, 3), options = {}] of [
  ["the first use", buildAppendArgs(), () => {}],
  ["an append and its checkpoint", buildAppendArgs()],
  ["a roll", buildAppendArgs(TINY_SEGMENTS)],
  ["a recovery", buildAppendArgs(), (sandbox) => (appendEntries(sandbox, 3), fs.appendFileSync(sandbox.log, '{"agent":"half'))],
  ["a rotation", [AEGIS, "key", "rotate"]],
  ["a rotation of a compromised key", [AEGIS, "key", "rotate", "--compromised"]],
  ["an archive", [AEGIS, "archive"], (sandbox) => appendEntries(sandbox, 4, TINY_SEGMENTS)],
  ["an archive's stat of the log", [AEGIS, "archive"], undefined, { syscallPattern: /^statx.*audit-log\.jsonl[">]/, shouldFailReads: true }],
  ["a prune", [AEGIS, "prune", "--before", "now"], (sandbox) => appendEntries(sandbox, 6, TINY_SEGMENTS)],
]) {
  test(`a fault at any step of ${name} loses nothing and never looks like tampering`, needsStrace, async (t) => {
    const sandbox = createSandbox();
    prepareLog(sandbox);
    const initialLines = fs.existsSync(sandbox.log) ? [...readLines(sandbox), sandbox.readFile(sandbox.log).split("\n").at(-1)] : [];
    const readReplayKeys = () => fs.readdirSync(sandbox.resolvePath(".openclaw/aegis")).filter((file) => file.startsWith("replay.key")).map((file) => sandbox.readFile(`.openclaw/aegis/${file}`));
    const [replayKey] = initialLines.length > 0 ? readReplayKeys() : [];
    await forEachInjectedFault(t, sandbox, args, options, async ({ stdout, fault }) => {
      // Until a writer has repaired it, the log may be empty or between two chains; `verify` then throws instead of giving a verdict.
      const assertLogUnavailable = (error) => assert.match(error.message, /aegis init|is empty|does not exist/, fault);
      assert.ok((await verify({ stateDir: sandbox.state }).catch(assertLogUnavailable))?.ok ?? true, fault);

      const acknowledgedLines = stdout.split("\n").filter((line) => /^\d+ [ab]$/.test(line));
      const log = openWriter(sandbox);
      assert.notEqual(await log.flush(), null, fault);
      if (initialLines.length + acknowledgedLines.length > 0) assert.equal((await log.verify()).failure, null, fault);
      if (replayKey) {
        assert.ok(readReplayKeys().includes(replayKey), fault);
        assert.equal(sandbox.readFile(".openclaw/aegis/replay.key") !== replayKey, sandbox.readFile(sandbox.log).includes('"compromised"'), fault);
      }
      const logText = readAllLogText(sandbox);
      assert.deepEqual(initialLines.filter((line) => !logText.includes(line)), [], fault);
      for (const [seq, call] of acknowledgedLines.map((line) => line.split(" "))) assert.match(logText, new RegExp(`"call":"${call}".*"seq":${seq},`), fault);
    });
  });
}

test("a clock that jumps back is no tampering, hides no entry and prunes nothing early", needsFaketime, () => {
  const sandbox = createSandbox();
  const runScriptAtTime = (time, code) => assert.equal(sandbox.runProgram("faketime", [time, process.execPath, ...buildScriptArgs(code, { segmentMegabytes: 0.05 })]).status, 0);
  for (const [time, agent] of [["2026-06-10 12:00", "correct"], ["2026-01-01 12:00", "behind"], ["2026-06-11 12:00", "corrected"]]) {
    runScriptAtTime(time, `for (let index = 0; index < 200; index++) log.append({ tool: "t", agent: "${agent}" });`);
  }
  assert.deepEqual(assertLogVerifies(sandbox, 600), []);
  const listAgents = (...filter) => sandbox.runAegis(["log", "--json", ...filter]).stdout.match(/"agent":"\w+"/g).map((member) => member.slice(9, -1));
  assert.deepEqual(listAgents("--since", "2026-06-01"), [...Array(200).fill("correct"), ...Array(200).fill("corrected")]);
  assert.deepEqual(listAgents("--until", "2026-06-01"), Array(200).fill("behind"));
  assert.deepEqual(runAegisJson(sandbox, ["prune", "--before", "2026-06-01"]).files, []);
  assert.ok(runAegisJson(sandbox, ["prune", "--before", "2026-06-11"]).before > 300);
  assert.equal(listAgents("--agent", "corrected").length, 200);
});

test("a state directory that is restored from a backup stays writable, and a later checkpoint shows the loss", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  fs.cpSync(sandbox.state, sandbox.resolvePath("backup"), { recursive: true });
  appendEntries(sandbox, 3);
  const laterCheckpoint = sandbox.writeFile("later.txt", sandbox.runAegis(["checkpoint"]).stdout);
  fs.rmSync(sandbox.state, { recursive: true });
  fs.renameSync(sandbox.resolvePath("backup"), sandbox.state);
  appendEntries(sandbox, 1);
  assert.match(sandbox.runAegis(["verify"]).stdout, /^OK: 4 entries/);
  assert.match(sandbox.runAegis(["verify", "--checkpoint", laterCheckpoint]).stdout, /^FAIL: entry 4: tail cut/);
});
