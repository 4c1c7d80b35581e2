// The frozen home directory, and the processes and mock servers that run against it.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { createHash, createPrivateKey, createPublicKey, sign } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import path from "node:path";
import { text as readStream } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { AEGIS, ROOT } from "../support/sandbox.js";

// The stored state contains these paths, and the name of the export cursor is a digest of a URL with this port.
export const HOME = "/tmp/aegis-frozen-v1";
export const STATE = `${HOME}/.openclaw`;
export const WORKSPACE = `${STATE}/workspace`;
export const SECOND_WORKSPACE = `${STATE}/workspace-second`;
export const LOG = `${STATE}/audit-log.jsonl`;
const MOCK_PORT = 24318;
export const MOCK_URL = `http://127.0.0.1:${MOCK_PORT}`;

export const ARCHIVE = fileURLToPath(new URL("state-v1.tar.gz", import.meta.url));
export const ENVIRONMENT = { HOME, OPENCLAW_STATE_DIR: STATE, TZ: "UTC" };
export const SESSION_KEY = "agent:main:main";

const OPERATIONS = fileURLToPath(new URL("operations.js", import.meta.url));
const LOCK_TIMEOUT_MS = 600_000;
const PROCESS_TIMEOUT_MS = 120_000;
const PKCS8_ED25519_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");
const COSIGNATURE_KEY_TYPE = Buffer.of(4);

export const computeSha256 = (content) => createHash("sha256").update(content).digest("hex");
export const readFile = (file) => fs.readFileSync(path.resolve(HOME, file), "utf8");
export const parseLines = (text) => text.split("\n").filter(Boolean).map((line) => JSON.parse(line));
export const removeHome = () => fs.rmSync(HOME, { recursive: true, force: true });

/** A relative `file` starts at `HOME`. */
export function writeFile(file, content, options) {
  const absolutePath = path.resolve(HOME, file);
  fs.mkdirSync(path.dirname(absolutePath), { recursive: true });
  fs.writeFileSync(absolutePath, content, options);
}

/** Throws unless the product's sources in this checkout are those of the release that is frozen. */
export function assertReleasedSources() {
  execFileSync("git", ["-C", ROOT, "diff", "--quiet", "32cc3ec", "--", "src", "lib", "plugin", "rules"]);
}

export function unpackFixture() {
  removeHome();
  fs.mkdirSync(HOME, { mode: 0o700 });
  execFileSync("tar", ["-xzpf", ARCHIVE, "--no-same-owner", "-C", HOME]);
}

/** A C2SP witness whose key is derived from `name`. `key` is its verifier key. */
function createWitness(name) {
  const seed = Buffer.from(computeSha256(name), "hex");
  const privateKey = createPrivateKey({ key: Buffer.concat([PKCS8_ED25519_PREFIX, seed]), format: "der", type: "pkcs8" });
  const publicKey = Buffer.concat([COSIGNATURE_KEY_TYPE, createPublicKey(privateKey).export({ format: "der", type: "spki" }).subarray(-32)]);
  const keyId = computeSha256(Buffer.concat([Buffer.from(`${name}\n`), publicKey])).slice(0, 8);
  return {
    key: `${name}+${keyId}+${publicKey.toString("base64")}`,
    cosignCheckpoint(checkpointBody) {
      const [seconds, timestamp] = [Math.floor(Date.now() / 1000), Buffer.alloc(8)];
      timestamp.writeBigUInt64BE(BigInt(seconds));
      const signature = sign(null, Buffer.from(`cosignature/v1\ntime ${seconds}\n${checkpointBody}\n`), privateKey);
      return `— ${name} ${Buffer.concat([Buffer.from(keyId, "hex"), timestamp, signature]).toString("base64")}\n`;
    },
  };
}

export const WITNESS = createWitness("witness.example/w1");
export const REJECTING_WITNESS = createWitness("refusing.example/w1");

/** The bodies that the mock collector has received. */
export const collectorRequests = [];

async function handleRequest(request, response) {
  const body = await readStream(request);
  if (request.url === "/v1/logs") {
    collectorRequests.push(JSON.parse(body));
    response.end("{}");
  } else if (request.url === "/witness/add-checkpoint") {
    response.end(WITNESS.cosignCheckpoint(body.split("\n\n")[1]));
  } else {
    response.writeHead(404).end();
  }
}

/**
 * Starts the mock collector and witnesses. The bound port is also the lock on `HOME`: one process can hold it, and the
 * kernel releases it when that process dies. Resolves to a function that removes `HOME` and releases the lock.
 */
export async function lockFixture() {
  const deadline = Date.now() + LOCK_TIMEOUT_MS;
  for (;;) {
    const server = http.createServer(handleRequest);
    try {
      await once(server.listen(MOCK_PORT, "127.0.0.1"), "listening");
      return () => {
        removeHome();
        server.close();
      };
    } catch (error) {
      if (error.code !== "EADDRINUSE" || Date.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

/** `input` is the standard input. A process that does not exit by itself is stopped once its output matches `stopPattern`. */
async function runNode(args, { input = "", env, stopPattern, stopSignal } = {}) {
  const options = { cwd: WORKSPACE, env: { ...ENVIRONMENT, ...env }, timeout: PROCESS_TIMEOUT_MS, killSignal: "SIGKILL" };
  const child = spawn(process.execPath, args, options);
  let stdout = "";
  child.stdout.setEncoding("utf8").on("data", (chunk) => {
    stdout += chunk;
    if (!stopPattern?.test(stdout) || child.stdin.writableEnded) return;
    child.stdin.end();
    if (stopSignal) child.kill(stopSignal);
  });
  if (input) child.stdin.write(input);
  if (!stopPattern) child.stdin.end();
  const [stderr, [exitCode]] = await Promise.all([readStream(child.stderr), once(child, "close")]);
  return { exitCode, stdout, stderr };
}

/** `commandLine` is split at spaces. */
export const runAegis = (commandLine, options) => runNode([AEGIS, ...commandLine.split(" ")], options);

/** Runs an export of operations.js in its own process, because the addon keeps a log open until the process exits. */
export const runOperation = (name, ...args) => runNode([OPERATIONS, name, JSON.stringify(args)]);

/** Resolves to the standard output of a command that must exit with `expectedExitCode`. */
export async function runAegisExpectingExit(commandLine, expectedExitCode = 0) {
  const { exitCode, stdout, stderr } = await runAegis(commandLine);
  assert.equal(exitCode, expectedExitCode, `aegis ${commandLine}\n${stdout}${stderr}`);
  return stdout;
}
