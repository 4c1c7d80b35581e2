// `aegis log` and `aegis status`.
import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { hashTree } from "../guard/support.js";
import { AEGIS, waitUntil, createSandbox } from "../support/sandbox.js";
import { appendEntries, runAegisJson, readLines, openWriter, readPrivateKey, signLine, writeKeyPair, writeLines, ZERO_HASH } from "./helpers.js";

const listSeqs = (sandbox, args, env) =>
  sandbox.runAegis(["log", "--json", ...args], { env }).stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line).seq);

test("each filter selects its entries, and filters combine", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.start({ tool: "exec", agent: "main", sessionKey: "agent:main:a", sessionId: "s1", runId: "r1" });
  log.append({ tool: "exec", agent: "main", sessionKey: "agent:main:a", sessionId: "s1", runId: "r1", result: { details: { exitCode: 1 } } });
  log.append({ tool: "main", agent: "exec", sessionKey: "agent:exec:b", runId: "announce:agent:exec:b" });
  log.append({ tool: 'é"', agent: "main", error: "no" });
  await log.flush();
  for (const [args, expected] of [
    ["--agent main", [0, 1, 3]],
    ["--tool exec", [0, 1]],
    ['--tool é"', [3]],
    ["--session agent:main:a", [0, 1]],
    ["--session s1 --kind Tool", [1]],
    ["--run announce:agent:exec:b", [2]],
    ["--status EXIT", [1]],
    ["--status ok --agent main", []],
    ["--since 2h", [0, 1, 2, 3]],
    ["--until 2h", []],
  ]) {
    assert.deepEqual(listSeqs(sandbox, args.split(" ")), expected, args);
  }
  assert.match(sandbox.runAegis(["log", "--agent", "mian"]).stderr, /no entry matches; names are matched whole/);
  assert.equal(sandbox.runAegis(["log", "--agent", "main"]).stderr, "");
  const { status, stderr } = sandbox.runAegis(["log", "--since", "01/02/2027"]);
  assert.equal(status, 2);
  assert.match(stderr, /01\/02\/2027.*2027-01-02/);
});

test("dates are local days, and a clock that went back hides nothing", () => {
  const sandbox = createSandbox();
  writeKeyPair(sandbox);
  const lines = [];
  for (const ts of ["2021-01-01T23:30:00Z", "2021-01-03T10:00:00Z", "2099-01-01T00:00:00Z", "2020-06-01T00:00:00Z"]) {
    const prev_hash = lines.length ? JSON.parse(lines.at(-1)).this_hash : ZERO_HASH;
    lines.push(signLine({ agent: "a", tool: "t", ts, seq: lines.length, prev_hash, args_hash: ZERO_HASH, result_hash: ZERO_HASH }, readPrivateKey(sandbox)));
  }
  writeLines(sandbox, lines);
  appendEntries(sandbox, 300);
  const singleDayArgs = ["--since", "2021-01-02", "--until", "2021-01-02"];
  assert.deepEqual(listSeqs(sandbox, singleDayArgs, { TZ: "UTC" }), []);
  assert.deepEqual(listSeqs(sandbox, singleDayArgs, { TZ: "<+02>-2" }), [0]);
  assert.deepEqual(listSeqs(sandbox, ["--since", "2098-01-01T00:00:00+01:00"]), [2]);
  assert.deepEqual(listSeqs(sandbox, ["--until", "2021-01-01T00:00:00Z"]), [3]);
});

test("--follow continues across a roll, a prune and an archive", async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const followProcess = sandbox.spawnProgram(process.execPath, [AEGIS, "log", "--follow", "--json"]);
  t.after(() => followProcess.kill());
  const getPrintedSeqs = () => followProcess.output.stdout.split("\n").slice(0, -1).map((line) => JSON.parse(line).seq);
  const waitForEntries = (count) => waitUntil(`${count} entries`, () => getPrintedSeqs().length >= count);
  await waitForEntries(2);
  appendEntries(sandbox, 40, { segmentMegabytes: 0.01 });
  await waitForEntries(42);
  runAegisJson(sandbox, ["prune", "--before", "now"]);
  await waitForEntries(43);
  runAegisJson(sandbox, ["archive"]);
  appendEntries(sandbox, 1);
  await waitForEntries(45);
  assert.deepEqual(getPrintedSeqs(), [...Array(43).keys(), 0, 1]);
});

test("an agent's text cannot act on the terminal, and a closed pipe is quiet", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.append({ tool: "a\x1b[2J\nb\u202e\x9b", agent: "\x07" });
  await log.flush();
  assert.match(sandbox.runAegis(["log"]).stdout, /^[ -~]+\n$/);
  appendEntries(sandbox, 2000);
  const { stdout, stderr } = sandbox.runProgram("sh", ["-c", '{ "$0" "$1" log --json; echo $? >&2; } | head -1', process.execPath, AEGIS]);
  assert.deepEqual([stdout, stderr], [`${readLines(sandbox)[0]}\n`, "0\n"]);
});

test("status writes nothing, and exits 1 only when the log fails", () => {
  const sandbox = createSandbox();
  assert.deepEqual([runAegisJson(sandbox, ["status"]).key, sandbox.runProgram("ls", [sandbox.state]).stdout], [null, ""]);
  appendEntries(sandbox, 3);
  const { log } = runAegisJson(sandbox, ["status"]);
  assert.deepEqual([log.calls, log.checkpoint, log.verdict.entries], [3, 3, 3]);
  sandbox.writeFile(sandbox.log, sandbox.readFile(sandbox.log).replace('"seq":1,"tool":"exec"', '"seq":1,"tool":"read"'));
  const { status, stdout } = sandbox.runAegis(["status"]);
  assert.equal(status, 1);
  assert.match(stdout, /FAIL: entry 1: edited/);
});

test("status neither replaces a missing private key nor takes over a foreign file", () => {
  const [signedSandbox, foreignSandbox] = [createSandbox(), createSandbox()];
  appendEntries(signedSandbox, 3);
  fs.rmSync(signedSandbox.resolvePath(".openclaw/aegis/private.key"));
  writeKeyPair(foreignSandbox);
  foreignSandbox.writeFile(foreignSandbox.log, "my notes\n");
  for (const sandbox of [signedSandbox, foreignSandbox]) {
    sandbox.writeFile(".openclaw/workspace/SOUL.md", "Be kind.\n");
    const initialTree = hashTree(sandbox.state);
    assert.notEqual(sandbox.runAegis(["status"]).status, 2);
    assert.deepEqual(hashTree(sandbox.state), initialTree);
  }
});
