// The log entries that a real OpenClaw's tool calls produce.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { after, before, test } from "node:test";
import { callTool, createHost, waitUntil, callSearchedTool, getMessageText } from "../support/gateway.js";
import { ROOT } from "../support/sandbox.js";

const PHONE_NUMBER = "15555550123";
const SECRET = `sk-ant-api03-${"Zq7x".repeat(20)}`;
const PRIVATE_TEXT = "the spare key is under the mat";

let host;

before(async () => {
  host = await createHost();
  host.loadPlugin(path.join(ROOT, "__test__/support/blocker"));
  await host.start();
});
after(() => host?.close());

/** Runs a turn, and returns its result with readers for the call entries written since it began. */
async function recordTurn(steps, options, runTurn = host.runTurn) {
  const previousEntryCount = host.readEntries().length;
  const turn = await runTurn(steps, options);
  const readCallEntries = () => host.readEntries().slice(previousEntryCount).filter(({ kind }) => kind === "start" || kind === "tool");
  return { ...turn, readCallEntries, readEndEntries: () => readCallEntries().filter(({ kind }) => kind === "tool") };
}

/** Each call has one start and then one end, with equal identity fields. */
function assertEntriesPaired(entries) {
  const getCallIdentity = ({ agent, session, conversation, run, call, tool }) => ({ agent, session, conversation, run, call, tool });
  assert.ok(entries.length > 0);
  for (const pair of Map.groupBy(entries, ({ run, call }) => `${run} ${call}`).values()) {
    assert.deepEqual(pair.map(({ kind }) => kind), ["start", "tool"], JSON.stringify(pair));
    assert.deepEqual(getCallIdentity(pair[0]), getCallIdentity(pair[1]));
    for (const [field, value] of Object.entries(getCallIdentity(pair[1]))) assert.ok(value, `${field} of ${JSON.stringify(pair[1])}`);
    assert.ok(Number.isInteger(pair[1].duration_ms), JSON.stringify(pair[1]));
  }
}

function assertLogVerifies() {
  const { status, stdout, stderr } = host.runProgram("node", ["verify", host.publicKey, host.log], { cwd: ROOT });
  assert.equal(status, 0, stdout + stderr);
  assert.equal(stdout.split("\n")[0], `OK: ${host.readEntries().length} entries verified`);
}

const readCheckpointSize = () => Number(host.readFile(`${host.log}.checkpoint`).split("\n")[1]);
const formatOutcome = ({ tool, outcome }) => `${tool} ${outcome}`;

async function assertEveryOutcome(runTurn) {
  const steps = [
    callTool("exec", { command: "sleep 0.3; echo hi" }),
    callTool("read", { path: "missing.txt" }),
    callTool("exec", { command: "exit 3" }),
    callTool("exec", { command: "echo BLOCK-THIS" }),
    callTool("exec", { command: "sleep 3", background: true }),
    callSearchedTool("session_status"),
    { calls: ["a", "b", "c"].map((name) => ({ name: "write", args: { path: `${name}.txt`, content: name } })) },
  ];
  const { readCallEntries, readEndEntries } = await recordTurn(steps, undefined, runTurn);
  assert.deepEqual(readEndEntries().map(formatOutcome), [
    ...["exec ok", "read error", "exec exit", "exec blocked", "exec running"],
    ...["session_status ok", "tool_call ok"],
    ...["write ok", "write ok", "write ok"],
  ]);
  assertEntriesPaired(readCallEntries());
  assert.ok(readEndEntries()[0].duration_ms >= 300);
  assert.equal(readEndEntries()[2].exit_code, 3);
  assert.ok(readEndEntries()[5].call.includes(readEndEntries()[6].call), "the nested call's id contains the outer call's id");
}

test("every outcome is distinguished, also in parallel and under Tool Search", () => assertEveryOutcome(host.runTurn));

test("a subagent's calls are signed under its own session", async () => {
  const child = host.model.addScript([callTool("write", { path: "child.txt", content: "from the child" })]);
  const { readCallEntries, readEndEntries } = await recordTurn([
    callSearchedTool("sessions_spawn", { task: `${child.marker} go` }),
    () => waitUntil("the subagent", () => child.requests.length > 1).then(() => ({ text: "done" })),
  ]);
  const entriesByTool = Object.fromEntries(readEndEntries().map((entry) => [entry.tool, entry]));
  assert.deepEqual(Object.keys(entriesByTool).sort(), ["sessions_spawn", "tool_call", "write"]);
  assertEntriesPaired(readCallEntries());
  assert.equal(entriesByTool.write.outcome, "ok");
  for (const field of ["session", "conversation", "run"]) assert.notEqual(entriesByTool.write[field], entriesByTool.sessions_spawn[field]);
});

test("an entry carries the host's own ids, and is in the file before the model receives the result", async () => {
  let kindsBeforeResult;
  const { runId, sessionKey, readEndEntries } = await recordTurn([
    { calls: [{ id: "callone", name: "exec", args: { command: "echo hi" } }] },
    () => {
      kindsBeforeResult = host.readEntries().filter((entry) => entry.call === "callone").map((entry) => entry.kind);
      return { text: "done" };
    },
  ]);
  const { sessions } = await host.rpc.call("sessions.list");
  const [{ agent, session, run, call }] = readEndEntries();
  assert.deepEqual(
    { agent, session, run, call },
    { agent: "main", session: sessions.find(({ key }) => key === sessionKey).sessionId, run: runId, call: "callone" },
  );
  assert.deepEqual(kindsBeforeResult.slice(0, 2), ["start", "tool"]);
});

test("calls that the host refuses before they start still get an entry", async () => {
  const { readEndEntries } = await recordTurn([callTool("no_such_tool"), callTool("read", {})]);
  assert.deepEqual(readEndEntries().map(formatOutcome), ["no_such_tool error", "read error"]);
});

test("sessions that run at once share one chain", async () => {
  const steps = [1, 2, 3].map((number) => callTool("exec", { command: `echo ${number}` }));
  const { readCallEntries, readEndEntries } = await recordTurn(steps, undefined, () => Promise.all([host.runTurn(steps), host.runTurn(steps), host.runTurn(steps)]));
  assertEntriesPaired(readCallEntries());
  assert.deepEqual([...Map.groupBy(readEndEntries(), ({ session }) => session).values()].map(({ length }) => length), [3, 3, 3]);
  assertLogVerifies();
});

test("no session key, secret, argument or result reaches the log, and equal calls have unequal digests", async () => {
  const command = `echo '${PRIVATE_TEXT}' ${SECRET}`;
  const { readEndEntries, requests } = await recordTurn([callTool("exec", { command }), callTool("exec", { command })], {
    session: `whatsapp:direct:+${PHONE_NUMBER}`,
  });
  assert.ok(requests.at(-1).messages.some((message) => message.role === "tool" && getMessageText(message).includes(PRIVATE_TEXT)));
  const [firstEntry, secondEntry] = readEndEntries();
  assert.notEqual(firstEntry.args_hash, secondEntry.args_hash);
  assert.notEqual(firstEntry.result_hash, secondEntry.result_hash);

  const storedText = host.readFile(host.log) + host.readFile(`${host.log}.checkpoint`);
  for (const text of [PHONE_NUMBER, "agent:main:", SECRET.slice(13, 25), PRIVATE_TEXT, "missing.txt", "BLOCK-THIS", host.token]) {
    assert.ok(!storedText.includes(text), text);
  }
});

test("the keys were made with no set-up, for the owner alone", () => {
  const getFileMode = (file) => fs.statSync(path.join(host.state, file)).mode & 0o777;
  assert.deepEqual(["aegis", "aegis/private.key", "aegis/replay.key"].map(getFileMode), [0o700, 0o600, 0o600]);
});

test("a checkpoint follows the entries while the gateway runs", async () => {
  await recordTurn([callTool("exec", { command: "true" })]);
  await waitUntil("the checkpoint", () => readCheckpointSize() === host.readEntries().length, { timeoutMs: 30_000 });
});

test("a hot reload applies new settings, signs each call once and keeps the chain", async () => {
  const recordEntryKinds = async () => (await recordTurn([callTool("exec", { command: "true" })])).readCallEntries().map(({ kind }) => kind);
  for (const [recordStarts, expected] of [
    [false, ["tool"]],
    [true, ["start", "tool"]],
  ]) {
    const previousReloadCount = host.countReloads();
    host.patchSettings({ recordStarts });
    await waitUntil("the reload", () => host.countReloads() > previousReloadCount);
    assert.deepEqual(await recordEntryKinds(), expected);
  }
  assertLogVerifies();
});

test("the gateway stops cleanly, with a checkpoint over every entry and no warning from the plugin", async () => {
  await recordTurn([callTool("exec", { command: "true" })]);
  assert.equal((await host.stop()).status, 0);
  assert.equal(readCheckpointSize(), host.readEntries().length);
  assertLogVerifies();
  // This host has no alert channel, which the plugin warns about at each start.
  assert.doesNotMatch(host.getHostLog(), /aegis: (?!nobody is told of changes)/);
});

test("agent --local distinguishes the same outcomes", () => assertEveryOutcome(host.runLocalTurn));

test("agent --local cannot start a subagent, and the attempt is signed as an error", async () => {
  const child = host.model.addScript([]);
  const { readCallEntries, readEndEntries } = await recordTurn([callSearchedTool("sessions_spawn", { task: child.marker })], undefined, host.runLocalTurn);
  assert.equal(child.requests.length, 0);
  assert.equal(formatOutcome(readEndEntries()[0]), "sessions_spawn error");
  assertEntriesPaired(readCallEntries());
});

test("agent --local continues the gateway's chain, and leaves a checkpoint over every entry", () => {
  assert.equal(readCheckpointSize(), host.readEntries().length);
  assertLogVerifies();
});
