// Creating, loading and rotating keys.
import assert from "node:assert/strict";
import crypto from "node:crypto";
import fs from "node:fs";
import { test } from "node:test";
import { createSandbox } from "../support/sandbox.js";
import { appendEntries, assertVerificationFails, assertLogVerifies, parseEntryBody, runAegisJson, readLines, openWriter, readPrivateKey, buildScriptArgs, signLine, writeKeyPair, writeLines } from "./helpers.js";

const PRIVATE_KEY_PATH = ".openclaw/aegis/private.key";
const getFileMode = (sandbox, file) => fs.statSync(sandbox.resolvePath(file)).mode & 0o777;

test("racing first uses make one private set of keys", async () => {
  const sandbox = createSandbox();
  const writerResults = Array.from({ length: 6 }, () => sandbox.spawnProgram(process.execPath, buildScriptArgs('log.append({ tool: "t" });')).done);
  for (const { status, stderr } of await Promise.all(writerResults)) assert.deepEqual([status, stderr], [0, ""]);
  assertLogVerifies(sandbox, 6);
  assert.deepEqual(fs.readdirSync(sandbox.resolvePath(".openclaw/aegis")).sort(), ["private.key", "public.key", "replay.key"]);
  assert.deepEqual([".openclaw/aegis", PRIVATE_KEY_PATH, ".openclaw/aegis/replay.key", sandbox.log].map((file) => getFileMode(sandbox, file)), [0o700, 0o600, 0o600, 0o600]);
  assert.equal(crypto.createPublicKey(readPrivateKey(sandbox)).export({ format: "pem", type: "spki" }), sandbox.readFile(sandbox.publicKey));
});

const exportRawKey = (key, type) => key.export({ format: "der", type }).subarray(-32);
const toWindowsText = (text) => `\ufeff${text.replaceAll("\n", "\r\n")}`;
for (const [name, encodeKey] of Object.entries({
  PEM: (key, type) => key.export({ format: "pem", type }),
  "PEM with CRLF and a BOM": (key, type) => toWindowsText(key.export({ format: "pem", type })),
  "32 raw bytes": exportRawKey,
})) {
  test(`keys as ${name} load, and are left as they are`, () => {
    const sandbox = createSandbox();
    const { privateKey, publicKey } = crypto.generateKeyPairSync("ed25519");
    const files = [[PRIVATE_KEY_PATH, encodeKey(privateKey, "pkcs8")], [sandbox.publicKey, encodeKey(publicKey, "spki")]];
    for (const [file, content] of files) sandbox.writeFile(file, content, { mode: 0o600 });
    appendEntries(sandbox, 2);
    assertLogVerifies(sandbox, 2);
    assert.equal(sandbox.readEntries()[0].mark_key, exportRawKey(publicKey, "spki").toString("hex"));
    for (const [file, content] of files) assert.deepEqual(fs.readFileSync(sandbox.resolvePath(file)), Buffer.from(content));
  });
}

test("a key that cannot be read is named, and never overwritten", () => {
  const sandbox = createSandbox();
  const rsaKey = crypto.generateKeyPairSync("rsa", { modulusLength: 1024 }).privateKey.export({ format: "pem", type: "pkcs8" });
  for (const [content, expectedError] of [["not a key", /is not a key file/], [rsaKey, /is not an Ed25519 key/]]) {
    sandbox.writeFile(PRIVATE_KEY_PATH, content);
    const { status, stderr } = sandbox.runAegis(["init"]);
    assert.equal(status, 2);
    assert.match(stderr, expectedError);
    assert.equal(sandbox.readFile(PRIVATE_KEY_PATH), content);
  }
  writeKeyPair(sandbox);
  appendEntries(sandbox, 1);
  assert.match(sandbox.runAegis(["verify", PRIVATE_KEY_PATH, sandbox.log]).stderr, /holds a PRIVATE KEY; expected the log's PUBLIC KEY/);
});

test("a permissive file mode causes a warning with its remedy", () => {
  const sandbox = createSandbox();
  writeKeyPair(sandbox);
  fs.chmodSync(sandbox.resolvePath(PRIVATE_KEY_PATH), 0o644);
  assert.match(sandbox.runAegis(["init"]).stderr, /private\.key has mode 644.*chmod 600/);
  assert.match(runAegisJson(sandbox, ["status"]).warnings[0], /chmod 600/);
});

test("the three path settings work with ~, and `aegis` finds them as the plugin does", () => {
  const sandbox = createSandbox();
  sandbox.writeFile(".openclaw/plugins.json5", `{ entries: { "aegis-signer": { config: {
    privateKeyPath: "~/k/priv.pem", publicKeyPath: "\${HOME}/k/pub.pem", auditLogPath: "~/logs/audit.jsonl", // moved
  } } } }`);
  sandbox.writeFile(".openclaw/openclaw.json", '\ufeff{ plugins: { $include: "./plugins.json5" } }');
  appendEntries(sandbox, 3);
  assert.deepEqual(fs.readdirSync(sandbox.resolvePath("k")).sort(), ["priv.pem", "pub.pem"]);
  assert.equal(sandbox.readEntries("logs/audit.jsonl").length, 3);
  assertLogVerifies(sandbox, 3);
  fs.rmSync(sandbox.resolvePath("logs/audit.jsonl.checkpoint"));
  assertVerificationFails(sandbox, "checkpoint_missing", 3, ["k/pub.pem", "logs/audit.jsonl"]);
});

test("a mistyped privateKeyPath causes a warning, and leaves the log with its key", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  assert.match(appendEntries(sandbox, 2, { privateKeyPath: "aegis/privat.key" }).stderr, /privat\.key, which does not exist/);
  assertLogVerifies(sandbox, 4);
  appendEntries(sandbox, 1, { privateKeyPath: "other/private.key", publicKeyPath: "other/public.key", auditLogPath: "other/log" });
  assert.notEqual(sandbox.readFile(".openclaw/other/public.key"), sandbox.readFile(sandbox.publicKey));
});

test("a key swapped between runs does not stop recording, and is reported with either key", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 3);
  const firstKey = sandbox.writeFile("first.key", sandbox.readFile(sandbox.publicKey));
  writeKeyPair(sandbox);
  appendEntries(sandbox, 2);
  assert.deepEqual(sandbox.readEntries().map((entry) => entry.kind), ["tool", "tool", "tool", "break", "tool", "tool"]);
  assert.match(assertVerificationFails(sandbox, "other_key", 3, [firstKey]).message, /key changes .* no handover/);
  assert.match(assertVerificationFails(sandbox, "other_key", 0).message, /changes to it at entry 3/);
  runAegisJson(sandbox, ["archive"]);
  assertLogVerifies(sandbox, 1);
});

test("a lost private key is replaced, and the public key only once the owner archives", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const originalPublicKey = sandbox.readFile(sandbox.publicKey);
  fs.rmSync(sandbox.resolvePath(PRIVATE_KEY_PATH));
  appendEntries(sandbox, 1);
  assert.equal(sandbox.readFile(sandbox.publicKey), originalPublicKey);
  assertVerificationFails(sandbox, "other_key", 2);
  const archived = runAegisJson(sandbox, ["archive"]);
  assert.equal(sandbox.readFile(archived.public_key), originalPublicKey);
  assertLogVerifies(sandbox, 1);
});

test("rotation works while a writer runs, and every key that the log has had verifies it", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  const keys = [];
  for (let round = 0; round < 3; round++) {
    log.append({ tool: "t" });
    keys.push(sandbox.writeFile(`${round}.key`, sandbox.readFile(sandbox.publicKey)));
    assert.equal(runAegisJson(sandbox, ["key", "rotate"]).entry, 3 * round + 1);
  }
  log.append({ tool: "t" });
  await log.flush();
  for (const key of [...keys, sandbox.publicKey]) assert.deepEqual(assertLogVerifies(sandbox, 10, [key]), ["rotated"]);
  assert.deepEqual(runAegisJson(sandbox, ["key", "show"]).retired.map(({ path }) => sandbox.readFile(path)), keys.map(sandbox.readFile));
  assert.deepEqual(log.warnings, []);
});

test("a retired key can neither add entries nor fork the log before its handover", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const retiredKey = readPrivateKey(sandbox);
  runAegisJson(sandbox, ["key", "rotate"]);
  const lines = readLines(sandbox);
  const signNextLine = (line) => signLine({ ...parseEntryBody(lines[1]), seq: JSON.parse(line).seq + 1, prev_hash: JSON.parse(line).this_hash }, retiredKey);
  writeLines(sandbox, [...lines, signNextLine(lines[3])]);
  assertVerificationFails(sandbox, "edited", 4);
  writeLines(sandbox, [...lines.slice(0, 2), signNextLine(lines[1])], "copy/log");
  assertVerificationFails(sandbox, "other_key", 0, [sandbox.publicKey, "copy/log"]);
});

test("--compromised starts a chain that the old key does not vouch for, and the old chain still verifies", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  log.append({ tool: "t" });
  const { archive } = runAegisJson(sandbox, ["key", "rotate", "--compromised"]);
  log.append({ tool: "t" });
  await log.flush();
  assert.deepEqual(assertLogVerifies(sandbox, 2), ["archived"]);
  assertLogVerifies(sandbox, 1, [archive.public_key, archive.log]);
  assertVerificationFails(sandbox, "other_key", 0, [archive.public_key, sandbox.log]);
});

test("after --compromised the old replay key opens no new entry, and both logs replay", async () => {
  const sandbox = createSandbox();
  const log = openWriter(sandbox);
  const call = { tool: "t", args: 1, result: 2 };
  log.append(call);
  const oldReplayKey = sandbox.writeFile("stolen.key", sandbox.readFile(".openclaw/aegis/replay.key"));
  const { archive } = runAegisJson(sandbox, ["key", "rotate", "--compromised"]);
  log.append(call);
  await log.flush();
  const runReplay = (...args) => sandbox.runAegis(["replay", sandbox.writeFile("calls.jsonl", JSON.stringify(call)), ...args]);
  assert.match(runReplay().stdout, /^OK: 1 of 1/);
  assert.match(runReplay("--log", archive.log, "--public-key", archive.public_key).stdout, /^OK: 1 of 1/);
  assert.match(runReplay("--replay-key", oldReplayKey).stderr, /was salted with the replay.key whose id is/);
  assert.equal(getFileMode(sandbox, `.openclaw/aegis/replay.key.${sandbox.readEntries(archive.log)[0].salt}`), 0o600);
});

test("after an archive, an older checkpoint and older calls point to it and are not called forged", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 2);
  const savedCheckpoint = sandbox.writeFile("saved.txt", sandbox.runAegis(["checkpoint"]).stdout.replaceAll("\n", "\r"));
  runAegisJson(sandbox, ["key", "rotate"]);
  const { log, public_key } = runAegisJson(sandbox, ["archive"]);
  assert.match(sandbox.runAegis(["verify", "--checkpoint", savedCheckpoint]).stdout, /check it against the archive/);
  assert.match(sandbox.runAegis(["verify", public_key, log, "--checkpoint", savedCheckpoint]).stdout, /^OK.*first 2 entries are as your saved checkpoint says/s);
  const records = sandbox.writeFile("calls.jsonl", JSON.stringify({ tool: "t", args: 1, result: 2 }));
  assert.match(sandbox.runAegis(["replay", records]).stdout, /Note: an earlier log was set aside.*--log/);
});

test("the owner's chat is notified of a rotation and of an archive", () => {
  const sandbox = createSandbox();
  sandbox.writeSettings({ alerts: { channel: "telegram", to: 1 } });
  appendEntries(sandbox, 1);
  const { from: oldKeyId, to: newKeyId } = runAegisJson(sandbox, ["key", "rotate"]);
  runAegisJson(sandbox, ["archive"]);
  const alertText = JSON.parse(sandbox.runAegis(["status", "--json"]).stdout).alerts.undelivered.map(({ text }) => text).join();
  assert.match(alertText, new RegExp(`key ${oldKeyId} was replaced by ${newKeyId}.*the log was archived`));
});

test("an agent's shell may not rotate, archive or prune", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  for (const args of [["key", "rotate"], ["archive"], ["prune", "--before", "1d"]]) {
    assert.equal(sandbox.runAegis(args, { env: { OPENCLAW_SHELL: "exec" } }).status, 2);
  }
  assertLogVerifies(sandbox, 1);
});
