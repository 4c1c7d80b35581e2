// Shared helpers of the log's tests, including a signer that uses only node:crypto and the nine required fields.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { openLog } from "../../index.js";
import { ROOT } from "../support/sandbox.js";

export const ZERO_HASH = `sha256:${"0".repeat(64)}`;
export const sha256 = (text) => `sha256:${crypto.createHash("sha256").update(text).digest("hex")}`;

/** RFC 8785, for values that JSON.parse gives. */
export function canonicalizeJson(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonicalizeJson)}]`;
  return `{${Object.keys(value).sort().map((name) => `${JSON.stringify(name)}:${canonicalizeJson(value[name])}`)}}`;
}

export function signLine(fields, privateKey) {
  const body = canonicalizeJson({ ...fields });
  const signature = crypto.sign(null, Buffer.from(body), privateKey).toString("hex");
  return `${body.slice(0, -1)},"this_hash":"${sha256(fields.prev_hash + body)}","signature":"ed25519:${signature}"}`;
}

export function parseEntryBody(line) {
  return Object.fromEntries(Object.entries(JSON.parse(line)).filter(([name]) => !["this_hash", "signature"].includes(name)));
}

/** `count` log lines in the nine-field format of the predecessor tool. */
export function createNineFieldLines(privateKey, count, firstSeq = 0) {
  const lines = [];
  for (let seq = firstSeq; lines.length < count; seq++) {
    const prev_hash = lines.length ? JSON.parse(lines.at(-1)).this_hash : ZERO_HASH;
    const digests = { args_hash: sha256(`{"n":${seq}}`), result_hash: sha256('"ok"') };
    lines.push(signLine({ agent: "captain", tool: "route", ts: "2026-05-05T20:14:32.811Z", seq, prev_hash, ...digests }, privateKey));
  }
  return lines;
}

export function writeKeyPair(sandbox) {
  const { publicKey, privateKey } = crypto.generateKeyPairSync("ed25519");
  sandbox.writeFile(".openclaw/aegis/private.key", privateKey.export({ format: "pem", type: "pkcs8" }), { mode: 0o600 });
  sandbox.writeFile(sandbox.publicKey, publicKey.export({ format: "pem", type: "spki" }));
  return privateKey;
}

export const readPrivateKey = (sandbox) => crypto.createPrivateKey(sandbox.readFile(".openclaw/aegis/private.key"));
export const readLines = (sandbox, file = sandbox.log) => sandbox.readFile(file).split("\n").slice(0, -1);
export const writeLines = (sandbox, lines, file = sandbox.log) => sandbox.writeFile(file, lines.map((line) => `${line}\n`).join(""));
export const listSegments = (sandbox) => fs.readdirSync(sandbox.state).filter((name) => /\.\d{12}$/.test(name)).sort().map((name) => path.join(sandbox.state, name));

/** Node's arguments for a module that runs `code` with `log`, `openLog`, `fs` and `createHooks(settings)`, the real plugin's handlers. */
export function buildScriptArgs(code, options = {}) {
  const toModuleUrl = (file) => JSON.stringify(pathToFileURL(path.join(ROOT, file)).href);
  const prelude = `import fs from "node:fs"; import { openLog } from ${toModuleUrl("index.js")};
    import { createHooks } from ${toModuleUrl("__test__/log/hooks.js")}; const log = openLog(${JSON.stringify(options)});`;
  return ["--input-type=module", "-e", `${prelude}\n${code}`];
}

/** Runs `code` (see `buildScriptArgs`), asserts exit status 0, and returns its output. */
export function runScript(sandbox, code, options) {
  const { status, stdout, stderr } = sandbox.runProgram(process.execPath, buildScriptArgs(code, options));
  assert.equal(status, 0, stderr);
  return { stdout, stderr };
}

/** Appends `count` entries from a separate process, like one gateway run. */
export const appendEntries = (sandbox, count, options) =>
  runScript(sandbox, `for (let index = 0; index < ${count}; index++) log.append({ tool: "exec", agent: "main", args: { n: index }, result: "ok" });`, options);

/** Opens a writer in the test process, and collects its `warnings`. */
export function openWriter(sandbox, options) {
  const warnings = [];
  return Object.assign(openLog({ stateDir: sandbox.state, onWarning: (text) => warnings.push(text), ...options }), { warnings });
}

export function runAegisJson(sandbox, args, status = 0) {
  const result = sandbox.runAegis([...args, "--json"]);
  assert.equal(result.status, status, result.stdout + result.stderr);
  return JSON.parse(result.stdout);
}

export function assertLogVerifies(sandbox, entries, args = []) {
  const verdict = runAegisJson(sandbox, ["verify", ...args]);
  assert.deepEqual([verdict.ok, verdict.entries], [true, entries]);
  return verdict.notes.map(({ code }) => code);
}

export function assertVerificationFails(sandbox, reason, index, args = []) {
  const { failure } = runAegisJson(sandbox, ["verify", ...args], 1);
  assert.deepEqual([failure.reason, failure.index], [reason, index], failure.message);
  return failure;
}

/** A deterministic generator of numbers in [0, 1) (mulberry32). */
export function createSeededRandom(seed) {
  return () => {
    seed = (seed + 0x6d2b79f5) | 0;
    let mixedBits = Math.imul(seed ^ (seed >>> 15), seed | 1);
    mixedBits ^= mixedBits + Math.imul(mixedBits ^ (mixedBits >>> 7), mixedBits | 61);
    return ((mixedBits ^ (mixedBits >>> 14)) >>> 0) / 2 ** 32;
  };
}
