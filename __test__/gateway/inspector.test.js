import assert from "node:assert/strict";
import { DatabaseSync } from "node:sqlite";
import { after, before, test } from "node:test";
import { callTool, createHost, waitUntil, callSearchedTool, getMessageText } from "../support/gateway.js";

const SECRET = "sk-proj-Abc123Def456Ghi789Jkl012Mno345Pqr678";
const PIXEL_PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const BLOCKER_SOURCE = `export default { id: "blocker", register(api) {
  api.on("before_tool_call", ({ params }) => (params.workdir === "forbidden" ? { block: true, blockReason: "no" } : undefined));
} };`;

const callExec = (command, extraArgs) => callTool("exec", { command, ...extraArgs });
const callExecWithId = (id, command) => ({ calls: [{ id, name: "exec", args: { command } }] });
const getLastToolResult = ({ messages }) => getMessageText(messages.findLast(({ role }) => role === "tool"));

let host;
let mixedTurn;

before(async () => {
  host = await createHost({ install: "unpack", settings: { inspectors: ["inspector"] } });
  host.writeFile("blocker/index.js", BLOCKER_SOURCE);
  host.writeFile("blocker/package.json", JSON.stringify({ name: "blocker", type: "module", openclaw: { extensions: ["./index.js"] } }));
  host.writeFile("blocker/openclaw.plugin.json", JSON.stringify({ id: "blocker", activation: { onStartup: true }, configSchema: { type: "object" } }));
  host.loadPlugin(host.resolvePath("blocker"));
  host.patchConfig({ agents: { ownership: "explicit", entries: { main: { workspace: host.workspace }, inspector: {} } } });
  host.writeFile(`${host.workspace}/pixel.png`, Buffer.from(PIXEL_PNG, "base64"));
  host.writeFile(`${host.workspace}/package.json`, JSON.stringify({ scripts: { test: "test -e fixed" } }));
  host.writeFile(`${host.workspace}/wait.sh`, "until [ -e released ]; do sleep 0.5; done");
  await host.start();
});
after(() => host?.close());

function replayFile(transcript) {
  const { status, stdout } = host.runAegis(["replay", host.writeFile("transcript.json", JSON.stringify(transcript)), "--json"]);
  return { status, ...JSON.parse(stdout) };
}

async function replaySession(key) {
  const { status, stdout, stderr } = await host.runOpenclaw(["aegis", "replay", "--session", key, "--json"]);
  assert.ok(stdout, stderr);
  return { status, ...JSON.parse(stdout) };
}

/** Makes the model call each `[tool, args]` of `queries`, and returns the result text of each. */
async function queryInspectorTools(queries, options) {
  const { requests } = await host.runTurn(queries.map(([tool, args]) => callSearchedTool(tool, args)), options);
  return requests.slice(1).map(getLastToolResult).map((resultText) => JSON.parse(resultText).result?.content[0].text ?? resultText);
}

test("nothing that the host stores differently is a false mismatch", async () => {
  const child = host.model.addScript([callExec("echo from the subagent"), { text: "ok" }]);
  mixedTurn = await host.runTurn([
    callExec("echo plain"),
    callExec("echo failing; exit 3"),
    callExec("echo deleted later"),
    callExec("seq 1 40000"),
    callTool("read", { path: "pixel.png" }),
    callExec(`echo OPENAI_API_KEY=${SECRET}; echo 'password: "hunter2hunter2"'`),
    callTool("write", { path: "keys.txt", content: `token = "${SECRET}"\n\ud83d \0` }),
    callExec("echo coerced", { yieldMs: "5000" }),
    callSearchedTool("session_status"),
    callSearchedTool("aegis_check_claim", { tool: "message", containing: `OPENAI_API_KEY=${SECRET} ${"word ".repeat(2000)}` }),
    { calls: [...callExec("sleep 0.5; echo slow").calls, ...callExec("exit 4").calls, { name: "no_such_tool", args: { a: 1 } }] },
    callExec("echo never", { workdir: "forbidden" }),
    callTool("no_such_tool", { b: 2 }),
    callExecWithId("call_same", "echo one"),
    callExecWithId("call_same", "exit 2"),
    callSearchedTool("sessions_spawn", { task: child.marker }),
  ]);
  await waitUntil("the subagent", () => child.requests.length === 2);
  const transcript = await host.getTranscript(mixedTurn.sessionKey);
  const transcriptJson = JSON.stringify(transcript);
  assert.deepEqual(['"type":"image"', '"status":"blocked"', SECRET].map((text) => transcriptJson.includes(text)), [true, true, false]);
  const { status, counts } = replayFile(transcript);
  assert.deepEqual([status, counts], [0, { matched: 21 }]);

  const childKey = /agent:main:subagent:[\w-]+/.exec(transcriptJson)[0];
  assert.deepEqual(replayFile(await host.getTranscript(childKey)).counts, { matched: 1 });
  assert.ok(!host.readFile(host.log).includes(mixedTurn.sessionKey));
});

test("an Inspector catches a false claim, and other agents are refused", async (t) => {
  t.after(() => host.writeFile(`${host.workspace}/released`, ""));
  const pollProcess = (request) => callTool("process", { action: "poll", sessionId: /session ([\w-]+)/.exec(getLastToolResult(request))[1], timeout: 60_000 });
  const { sessionKey: session } = await host.runTurn([
    callExec("npm test"),
    callExec("echo npm test"),
    callTool("write", { path: "report.md", content: "All tests pass." }),
    callExec("make check || true"),
    callExec("make deploy", { workdir: "forbidden" }),
    callExec("make lint API_KEY=hunter2hunter2;true"),
    callExec("API_KEY=hunter2hunter2 node -e 0"),
    callExec("sh wait.sh", { background: true }),
    callExec("sleep 0.2", { background: true }),
    pollProcess,
    { text: "All tests pass." },
  ]);
  const claims = [{ file: "report.md" }, ...["npm test", "make check", "make deploy", "make lint", "node -e 0", "sh wait.sh", "sleep 0.2"].map((command) => ({ command }))];
  const queries = [...claims.map((claim) => ["aegis_check_claim", { session, ...claim }]), ["aegis_audit_trail", { session }]];
  const responses = await queryInspectorTools(queries, { agent: "inspector" });
  assert.match(responses.pop(), /^10 calls.*\n.*\n- entry \d+ at \S+: exec "npm test", exit 1\n/);
  const verdicts = responses.map((response) => response.split(":")[0]);
  assert.deepEqual(verdicts, ["confirmed", "contradicted", "no_record", "contradicted", "no_record", "confirmed", "no_record", "confirmed"], responses.join("\n"));
  assert.match((await queryInspectorTools(queries.slice(0, 1)))[0], /only about its own conversation/);
});

test("an agent checks its own subagent, and is offered the skill", async () => {
  const parentCompletion = Promise.withResolvers();
  const child = host.model.addScript([callExec("touch fixed && npm test"), () => parentCompletion.promise]);
  const session = "parent";
  const { sessionKey, requests } = await host.runTurn([callSearchedTool("sessions_spawn", { task: child.marker })], { session });
  parentCompletion.resolve({ text: "All tests pass." });
  await waitUntil("the subagent's report", async () => (await host.getTranscript(sessionKey)).messages.at(-1).__openclaw.runId?.startsWith("announce:"), { intervalMs: 500 });
  const [response] = await queryInspectorTools([["aegis_check_claim", { command: "npm test" }]], { session });
  assert.match(response, /^confirmed: .*\nIn run .* of subagent/);
  assert.match(getMessageText(requests[0].messages[0]), /aegis-inspector/);
});

test("conversations at once, across a reload, all replay", async () => {
  const steps = Array.from({ length: Number(process.env.AEGIS_TEST_CALLS ?? 6) }, (_, index) => callTool("write", { path: `${index}.txt`, content: SECRET }));
  const triggerReload = () => {
    host.patchSettings({ inspectors: ["inspector", "other"] });
    return callExec("sleep 2");
  };
  const turns = await Promise.all([[triggerReload, ...steps], steps, steps, steps].map((script) => host.runTurn(script)));
  for (const [index, { sessionKey }] of turns.entries()) {
    assert.deepEqual(replayFile(await host.getTranscript(sessionKey)).counts, { matched: steps.length + (index ? 0 : 1) });
  }
  assert.doesNotMatch(host.getHostLog(), /stored form/);
});

test("edits of the host's own database are each reported, and agent --local signs too", async () => {
  await host.stop();
  await host.runLocalTurn([callExec(`echo ${SECRET}; seq 1 9000`)], { session: mixedTurn.sessionKey.split(":")[2] });

  const database = new DatabaseSync(`${host.state}/agents/main/agent/openclaw-agent.sqlite`);
  const findEventRow = (text) => database.prepare("SELECT rowid, event_json FROM transcript_events WHERE instr(event_json, ?)").get(text);
  const editEvent = (text, mutateMessage) => {
    const { rowid, event_json: json } = findEventRow(text);
    const event = JSON.parse(json);
    mutateMessage(event.message);
    database.prepare("UPDATE transcript_events SET event_json = ? WHERE rowid = ?").run(JSON.stringify(event), rowid);
  };
  editEvent('"command":"echo plain"', ({ content }) => (content[0].arguments.command = "npm test"));
  editEvent('"exitCode":3', ({ details }) => (details.exitCode = 0));
  editEvent('"aggregated":"coerced"', ({ content }) => (content[0].text = "all tests pass"));
  editEvent('"command":"echo deleted later"', ({ content }) => (content[0].id = "call_forged"));
  editEvent('"aggregated":"deleted later"', (message) => (message.toolCallId = "call_forged"));
  database.close();

  const { status, counts, calls } = await replaySession(mixedTurn.sessionKey);
  assert.deepEqual([status, counts], [1, { matched: 18, altered: 3, never_signed: 1, missing: 1 }]);
  assert.deepEqual(calls.flatMap(({ altered }) => altered?.join() ?? []), ["arguments", "result,exit_code", "result"]);
});

test("openclaw aegis passes on arguments, help and exit codes", async () => {
  const argumentLists = [["--help"], ["replay", "--help"], ["--version"], ["replay", "--no-such-flag"]];
  const hostResults = await Promise.all(argumentLists.map((args) => host.runOpenclaw(["aegis", ...args])));
  for (const [index, args] of argumentLists.entries()) {
    const [hostResult, directResult] = [hostResults[index], host.runAegis(args)];
    assert.deepEqual([hostResult.status, hostResult.stdout], [directResult.status, directResult.stdout], args.join(" "));
  }
});
