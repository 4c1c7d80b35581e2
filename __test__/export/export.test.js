// `aegis export`, to files and to a collector on loopback.
import assert from "node:assert/strict";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { appendEntries, assertLogVerifies, openWriter, runAegisJson } from "../log/helpers.js";
import { listenOnLoopback } from "../support/loopback.js";
import { installPythonPackage } from "../support/python.js";
import { AEGIS, createSandbox, ROOT, waitUntil } from "../support/sandbox.js";

const protobufPackage = installPythonPackage("opentelemetry-proto==1.46.2");
const parseRecords = (request) => JSON.parse(request).resourceLogs[0].scopeLogs[0].logRecords;
const getAttributes = (record) => Object.fromEntries(record.attributes.map(({ key, value }) => [key, Object.values(value)[0]]));

/** Starts an OTLP collector that sends each of `replies` (status, headers, body) in order, then 200. Status 0 drops the connection. */
async function startCollector(t, sandbox, replies = []) {
  const [requests, acceptedBodies] = [[], []];
  const server = http.createServer(async (request, response) => {
    const body = await text(request);
    const [status, headers, responseBody = "{}"] = replies.shift() ?? [200];
    requests.push({ receivedAt: Date.now(), url: request.url, headers: request.headers });
    if (status === 200) acceptedBodies.push(body);
    if (status) response.writeHead(status, headers).end(responseBody);
    else request.socket.destroy();
  });
  t.after(() => server.close().closeAllConnections());
  const args = [AEGIS, "export", "--format", "otlp", "--endpoint", `http://127.0.0.1:${await listenOnLoopback(server)}`];
  const getSeqs = () => acceptedBodies.flatMap(parseRecords).flatMap((record) => getAttributes(record)["aegis.seq"] ?? []).map(Number);
  return { requests, acceptedBodies, replies, getSeqs, spawnExport: (extraArgs = [], options) => sandbox.spawnProgram(process.execPath, [...args, ...extraArgs], options) };
}

test("CSV holds no formula and no control character, and parses back", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  const tools = ["=1=1", " -2", 'a";=SUM(A1)', "\t=1", "two\nlines, é", "＝1"];
  for (const tool of tools) log.append({ tool, agent: "main", result: { details: { exitCode: -1 } } });
  await log.flush();
  const { stdout } = sandbox.runAegis(["export", "--format", "CSV"]);
  assert.match(stdout, /^\ufeffseq,ts,kind,agent,tool,outcome,exit_code,.*\r\n/);
  const parseScript = "import csv, json, sys; print(json.dumps(list(csv.DictReader(open(0, encoding='utf-8-sig', newline='')))))";
  const rows = JSON.parse(sandbox.runProgram("python3", ["-c", parseScript], { input: stdout }).stdout);
  assert.deepEqual(rows.map((row) => row.tool), ["'=1=1", "' -2", `a";'=SUM(A1)`, "\\t=1", "two\\nlines, é", "'＝1"]);
  assert.deepEqual([rows[0].exit_code, rows[0].this_hash], ["-1", sandbox.readEntries()[0].this_hash]);
  assert.equal(sandbox.runAegis(["export", "--format", "csv", "--agent", "other"]).stdout.split("\r\n").length, 2);
});

test("OTLP records use the GenAI names", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.append({ tool: "exec", agent: "main", sessionId: "s", runId: "r", callId: "c", durationMs: 5, result: { details: { exitCode: 3 } } });
  await log.flush();
  const [record] = parseRecords(sandbox.runAegis(["export", "--format", "otlp"]).stdout);
  const [entry] = sandbox.readEntries();
  assert.deepEqual([record.eventName, record.severityText, record.timeUnixNano], ["aegis.tool", "WARN", `${Date.parse(entry.ts)}000000`]);
  assert.deepEqual(getAttributes(record), {
    "log.record.uid": entry.this_hash,
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.agent.id": "main",
    "gen_ai.conversation.id": "s",
    "gen_ai.tool.name": "exec",
    "gen_ai.tool.call.id": "c",
    "aegis.run": "r",
    "aegis.seq": "0",
    "aegis.outcome": "exit",
    "aegis.duration_ms": "5",
    "process.exit.code": "3",
    "error.type": "exit",
  });
});

test("the log is rebuilt from OTLP, through the official protobuf definitions, and verifies", protobufPackage.testOptions, async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 600, { segmentMegabytes: 0.1 });
  runAegisJson(sandbox, ["key", "rotate"]);
  const log = openWriter(sandbox);
  log.append({ tool: 'é"\n\u2028😀' });
  await log.flush();
  const collector = await startCollector(t, sandbox);
  assert.equal((await collector.spawnExport().done).stdout, "Sent 603 entries.\n");
  for (const input of [sandbox.runAegis(["export", "--format", "otlp"]).stdout, collector.acceptedBodies.join("\n")]) {
    const rebuiltLog = sandbox.writeFile("rebuilt/log", "");
    const { status, stderr } = sandbox.runProgram(protobufPackage.resolveProgram("python"), [path.join(ROOT, "__test__/export/rebuild.py"), rebuiltLog], { input });
    assert.equal(status, 0, stderr);
    assert.deepEqual(assertLogVerifies(sandbox, 603, [sandbox.publicKey, rebuiltLog]), ["rotated"]);
  }
});

test("an export resumes from where it stopped, also after a refusal, which is not retried", async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 600);
  const collector = await startCollector(t, sandbox, [[200], [400, {}, '{"message":"bad tenant"}']]);
  const rejectedResult = await collector.spawnExport(["--header", "x-tenant=a"], { env: { OTEL_EXPORTER_OTLP_HEADERS: "authorization=Basic%20abc=" } }).done;
  assert.deepEqual([rejectedResult.status, collector.requests.length, collector.getSeqs().length], [2, 2, 512]);
  assert.match(rejectedResult.stderr, /status 400 \(bad tenant\)/);
  const { url, headers } = collector.requests[0];
  assert.deepEqual([url, headers["content-type"], headers["x-tenant"], headers.authorization], ["/v1/logs", "application/json", "a", "Basic abc="]);
  await collector.spawnExport().done;
  appendEntries(sandbox, 2);
  await collector.spawnExport().done;
  assert.deepEqual(collector.getSeqs(), [...Array(602).keys()]);
});

test("an export resumes from a cursor saved in format 1", async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const collector = await startCollector(t, sandbox);
  await collector.spawnExport().done;
  const file = fs.readdirSync(sandbox.resolvePath(".openclaw/aegis/export")).find((name) => name.endsWith(".json"));
  sandbox.writeFile(`.openclaw/aegis/export/${file}`, `{"format":"aegis-export/1","origin":"${runAegisJson(sandbox, ["checkpoint"]).origin}","next_seq":2}`);
  await collector.spawnExport().done;
  assert.deepEqual(collector.getSeqs(), [0, 1, 2, 2]);
});

test("throttling and lost connections are retried, and a partial success is not", async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const collector = await startCollector(t, sandbox, [[429, { "retry-after": "2" }], [0], [503]]);
  assert.equal((await collector.spawnExport().done).status, 0);
  assert.ok(collector.requests[1].receivedAt - collector.requests[0].receivedAt >= 2000);
  assert.deepEqual([collector.requests.length, collector.getSeqs()], [4, [0, 1, 2]]);

  appendEntries(sandbox, 1);
  collector.replies.push([200, {}, '{"partialSuccess":{"rejectedLogRecords":"1","errorMessage":"too old"}}']);
  const { status, stderr } = await collector.spawnExport().done;
  assert.deepEqual([status, collector.requests.length], [1, 5]);
  assert.match(stderr, /rejected 1 records: too old/);
});

test("--follow posts entries as they come, and Ctrl-C loses none", async (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const collector = await startCollector(t, sandbox);
  const followProcess = collector.spawnExport(["--follow"]);
  t.after(() => followProcess.kill());
  await waitUntil("the first entries", () => collector.getSeqs().length === 2);
  appendEntries(sandbox, 2);
  await waitUntil("the next entries", () => collector.getSeqs().length === 4);
  followProcess.kill("SIGINT");
  assert.deepEqual([(await followProcess.done).signal, followProcess.output.stderr], ["SIGINT", ""]);
  appendEntries(sandbox, 1);
  await collector.spawnExport().done;
  assert.deepEqual([...new Set(collector.getSeqs())], [0, 1, 2, 3, 4]);
});
