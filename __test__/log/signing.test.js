// The fields that an entry records for a call.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import { test } from "node:test";
import { createSandbox } from "../support/sandbox.js";
import { assertLogVerifies, parseEntryBody, canonicalizeJson, readLines, openWriter, runScript, createSeededRandom, sha256, ZERO_HASH } from "./helpers.js";

/** The unsalted `result_hash` of each of `values`. */
async function computeDigests(values) {
  const sandbox = createSandbox();
  const log = openWriter(sandbox, { digests: "plain" });
  for (const result of values) log.append({ tool: "t", result });
  assert.equal((await log.verify()).entries, values.length);
  return sandbox.readEntries().map((entry) => entry.result_hash);
}

test("a call gets a start and a tool entry that a verifier of the nine fields accepts", () => {
  const sandbox = createSandbox();
  runScript(sandbox, `const { beforeToolCall, afterToolCall } = createHooks();
    const ctx = { agentId: "main", sessionKey: "agent:main:whatsapp:direct:+15555550123", sessionId: "s1", runId: "r1" };
    const event = { toolName: "exec", params: { command: "echo private-words" }, toolCallId: "c1" };
    if (beforeToolCall(event, ctx) !== undefined) throw new Error("before_tool_call must return undefined");
    afterToolCall({ ...event, result: { details: { exitCode: 0 } }, error: undefined, durationMs: 12.4 }, ctx);
    if (fs.readFileSync(${JSON.stringify(sandbox.log)}, "utf8").split("\\n").length !== 3) throw new Error("the log does not have 2 entries");`);
  const [startEntry, endEntry] = sandbox.readEntries();
  const getCallFields = ({ kind, agent, tool, session, run, call, outcome, duration_ms }) => [kind, agent, tool, session, run, call, outcome, duration_ms];
  assert.deepEqual(getCallFields(startEntry), ["start", "main", "exec", "s1", "r1", "c1", undefined, undefined]);
  assert.deepEqual(getCallFields(endEntry), ["tool", "main", "exec", "s1", "r1", "c1", "ok", 12]);
  assert.equal(startEntry.conversation, endEntry.conversation);
  assert.doesNotMatch(sandbox.readFile(sandbox.log), /private-words|15555550123|whatsapp/);

  let previousHash = ZERO_HASH;
  for (const [seq, line] of readLines(sandbox).entries()) {
    const [entry, body] = [JSON.parse(line), canonicalizeJson(parseEntryBody(line))];
    assert.deepEqual([entry.seq, entry.prev_hash, entry.this_hash], [seq, previousHash, sha256(previousHash + body)]);
    assert.match(`${entry.args_hash} ${entry.result_hash} ${entry.ts}`, /^(sha256:[0-9a-f]{64} ){2}\S{19}\.\d{3}Z$/);
    assert.ok(crypto.verify(null, Buffer.from(body), sandbox.readFile(sandbox.publicKey), Buffer.from(entry.signature.slice(8), "hex")));
    previousHash = entry.this_hash;
  }
});

test("each way that a call can end has its outcome", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  const createEndedCall = (details, overrides) => ({ tool: "exec", result: { details }, ...overrides });
  const cases = [
    ["ok", createEndedCall({ status: "completed", exitCode: 0, exitSignal: null })],
    ["ok", { tool: "read", result: "text" }],
    ["exit", createEndedCall({ status: "completed", exitCode: 3 })],
    ["error", createEndedCall({ status: "failed", exitCode: null, exitSignal: "SIGKILL" })],
    ["error", { tool: "nope", error: "Tool nope not found" }],
    ["error", { tool: "mcp", result: { isError: true } }],
    ["error", createEndedCall({ ok: false })],
    ["blocked", createEndedCall({ status: "blocked" }, { error: "no" })],
    ["running", createEndedCall({ status: "running" })],
    ["exit", createEndedCall({ result: { details: { exitCode: 1 } } }, { tool: "tool_call" })],
  ];
  for (const [, call] of cases) log.append(call);
  await log.flush();
  assert.deepEqual(sandbox.readEntries().map((entry) => entry.outcome), cases.map(([outcome]) => outcome));
  assert.equal(sandbox.readEntries()[2].exit_code, 3);
});

test("unusual values are logged, and different strings never share a digest", async () => {
  const cyclicObject = { list: Array(40).fill(1) };
  cyclicObject.list.push(cyclicObject);
  const completeGraph = Array.from({ length: 12 }, () => ({}));
  for (const node of completeGraph) Object.assign(node, completeGraph);
  const throwError = () => {
    throw new Error("no");
  };
  const { proxy: revokedProxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const deepArray = JSON.parse(`${"[".repeat(3000)}${"]".repeat(3000)}`);
  const strings = ["😀".slice(0, 1), "😀".slice(1), "\ufffd", "\\ud83d", "\0", "", "a\0b", "a"];
  const values = [
    ...strings,
    ...strings.map((text) => ({ [text]: 1 })),
    ...strings.map((text) => Array(20).fill(text)),
    ...[undefined, 10n, Buffer.from("hi"), new Date(0), new Date(1), cyclicObject, completeGraph, deepArray, [revokedProxy]],
    Object.defineProperty({ b: 1 }, "a", { enumerable: true, get: throwError }),
    { c: { toJSON: throwError } },
    [NaN, Symbol("s"), throwError],
  ];
  assert.equal(new Set(await computeDigests(values)).size, values.length);
});

test("a digest is that of the value's RFC 8785 form, whichever way the value is read", async () => {
  const nextRandom = createSeededRandom(8785);
  const pickRandomItem = (list) => list[Math.floor(nextRandom() * list.length)];
  const generateText = () => Array.from({ length: pickRandomItem([0, 1, 2, 70]) }, () => pickRandomItem([..."a19\"\\\n\x01\x7fé￥😀", "\ud83d", "\udc00"])).join("");
  const generateList = (generateItem) => Array.from({ length: pickRandomItem([0, 1, 3, 20]) }, generateItem);
  const leafGenerators = [generateText, generateText, () => (nextRandom() - 0.5) * 10 ** pickRandomItem([-9, 0, 3, 25]), () => pickRandomItem([0, -0, 7, NaN, null, true, undefined, new Date(5)])];
  const generateValue = (depth) => {
    if (depth === 0 || nextRandom() < 0.3) return pickRandomItem(leafGenerators)();
    const container = nextRandom() < 0.5 ? generateList(() => generateValue(depth - 1)) : Object.fromEntries(generateList(() => [generateText(), generateValue(depth - 1)]));
    return nextRandom() < 0.2 ? new Proxy(container, {}) : container;
  };
  const values = [{ "\u{1F600}": 1, "\uFFE5": 2, 10: 3, 9: 4 }, ...Array.from({ length: 200 }, () => generateValue(3))];
  const digests = await computeDigests(values);
  assert.equal(digests[0], sha256('{"10":3,"9":4,"\u{1F600}":1,"\uFFE5":2}'));
  assert.deepEqual(digests, values.map((value) => sha256(canonicalizeJson(JSON.parse(JSON.stringify(value) ?? "null")))));
});

test("secrets are masked before digesting, and commands are not", async () => {
  const digests = await computeDigests(["TOKEN=abcd1234efgh ls", "TOKEN=zyxw9876vuts ls", "TOKEN=abcd1234efgh;id"]);
  assert.deepEqual(digests, ['"TOKEN=*** ls"', '"TOKEN=*** ls"', '"TOKEN=***;id"'].map(sha256));
});

test("the log lets nobody test guesses at a PIN, and replay.key does", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  const buildArgs = (pin) => ({ command: `unlock ${String(pin).padStart(4, "0")}` });
  for (let iteration = 0; iteration < 2; iteration++) log.append({ tool: "exec", args: buildArgs(4821), result: buildArgs(4821) });
  await log.flush();
  const entries = sandbox.readEntries();
  const loggedDigests = new Set(entries.flatMap((entry) => [entry.args_hash, entry.result_hash]));
  assert.equal(loggedDigests.size, 4);
  for (let pin = 0; pin < 10_000; pin++) assert.ok(!loggedDigests.has(sha256(canonicalizeJson(buildArgs(pin)))));

  const replayKey = Buffer.from(sandbox.readFile(".openclaw/aegis/replay.key").split("\n")[1], "base64");
  const salt = crypto.createHmac("sha256", replayKey).update(`salt\n${entries[1].prev_hash}\n${entries[1].ts}\nargs_hash\n`).digest();
  assert.equal(entries[1].args_hash, sha256(Buffer.concat([salt, Buffer.from(sha256(canonicalizeJson(buildArgs(4821))).slice(7), "hex")])));
});

test("an empty context, a repeated id and a start with no end are all logged, and the gap is reported", () => {
  const sandbox = createSandbox();
  runScript(sandbox, `const { beforeToolCall, afterToolCall, warnings } = createHooks();
    beforeToolCall({ toolName: "read" }, {}); afterToolCall({ toolName: "read" }); afterToolCall(undefined, null);
    const event = { toolName: "exec", toolCallId: "same", runId: "r" };
    beforeToolCall(event, {}); beforeToolCall(event, {}); afterToolCall(event, {});
    afterToolCall({ toolName: "x".repeat(2e6), runId: "announce:agent:main:+15555550123", get params() { throw new Error(); } }, {});
    if (warnings.length) throw new Error(warnings[0]);`);
  assert.deepEqual(assertLogVerifies(sandbox, 7), ["gaps"]);
  assert.doesNotMatch(sandbox.readFile(sandbox.log), /15555550123|xxxx/);
  const unfinishedLines = sandbox.runAegis(["log", "--status", "unfinished", "--json"]).stdout.trim().split("\n");
  assert.deepEqual(unfinishedLines.map((line) => JSON.parse(line).call), ["same"]);
});

test("recordStarts: false leaves the first hook unregistered", () => {
  const { stdout } = runScript(createSandbox(), "const { beforeToolCall, afterToolCall } = createHooks({ recordStarts: false }); console.log(typeof beforeToolCall, typeof afterToolCall);");
  assert.equal(stdout, "undefined function\n");
});

test("the library refuses a call with no tool", () => {
  assert.throws(() => openWriter(createSandbox()).append({ args: {} }), { code: "AEGIS_INVALID" });
});
