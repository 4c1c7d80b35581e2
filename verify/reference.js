// node verify/reference.js PUBLIC_KEY LOG
//
// A second verifier, written from docs/format.md with only Node's standard library, and short enough to audit before use.
// It treats every log as a copy: a missing checkpoint produces a note, not a failure.
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";

/** @typedef {{ line: string, body: string, fields: Record<string, any>, hash: string, signature: Buffer }} Entry */
/** @typedef {{ seq: number, prev_hash: string, from: string, to: string } & Record<string, any>} Handover */

const ZERO_HASH = `sha256:${"0".repeat(64)}`;
const SPKI_PREFIX = "302a300506032b6570032100";
const FIELD_PRIME = 2n ** 255n - 19n;
const ORDER_8_POINT_Y = 0x05fc536d880238b13933c6d305acdfd5f098eff289f4c345b027b2c28f95e826n;

/** @param {Array<string | Buffer>} parts */
const sha256 = (...parts) => parts.reduce((hash, part) => hash.update(part), crypto.createHash("sha256")).digest();
/** @param {Buffer} right @param {Buffer} left */
const hashChildren = (right, left) => sha256("\x01", left, right);
/** @param {string} key as hex @param {string} message @param {Buffer} signature */
const isValidSignature = (key, message, signature) =>
  crypto.verify(null, Buffer.from(message), { key: Buffer.from(SPKI_PREFIX + key, "hex"), format: "der", type: "spki" }, signature);

/** RFC 8785. @param {any} value @returns {string} */
function canonicalize(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(canonicalize)}]`;
  return `{${Object.keys(value).sort().map((name) => `${JSON.stringify(name)}:${canonicalize(value[name])}`)}}`;
}

/** Whether `key` is a point of small order, for which anyone can forge a signature. @param {string} key */
function isWeakKey(key) {
  const y = BigInt.asUintN(255, BigInt(`0x${Buffer.from(key, "hex").reverse().toString("hex")}`)) % FIELD_PRIME;
  return [0n, 1n, FIELD_PRIME - 1n, ORDER_8_POINT_Y, FIELD_PRIME - ORDER_8_POINT_Y].includes(y);
}

/** @param {string} file */
function readKey(file) {
  const bytes = fs.readFileSync(file);
  const exportDer = () => crypto.createPublicKey(new TextDecoder().decode(bytes)).export({ format: "der", type: "spki" });
  const key = (bytes.length === 32 ? bytes : exportDer()).toString("hex").replace(SPKI_PREFIX, "");
  if (key.length !== 64 || isWeakKey(key)) throw new Error(`${file} is not a usable Ed25519 public key`);
  return key;
}

/** @param {string} logPath @returns {AsyncGenerator<{ text: string, isTorn: boolean }>} */
async function* readLines(logPath) {
  const isSegment = (/** @type {string} */ name) => name.replace(/\.\d{12}$/, "/") === `${path.basename(logPath)}/`;
  const segments = fs.readdirSync(path.dirname(logPath)).filter(isSegment).sort();
  for (const file of [...segments.map((name) => path.join(path.dirname(logPath), name)), logPath].filter(fs.existsSync)) {
    let partialLine = "";
    for await (const chunk of fs.createReadStream(file, "utf8")) {
      const lines = (partialLine + chunk).split("\n");
      partialLine = lines.pop() ?? "";
      yield* lines.map((line) => ({ text: line.replace(/^\ufeff|\r$/g, ""), isTorn: false }));
    }
    yield { text: partialLine.replace(/^\ufeff/, ""), isTorn: file === logPath };
  }
}

/** @param {string} text @returns {Entry | undefined} */
function parseEntry(text) {
  try {
    const { this_hash: hash, signature, ...fields } = JSON.parse(text);
    const body = canonicalize(fields);
    const line = `${body.slice(0, -1)},"this_hash":"${hash}","signature":"${signature}"}`;
    const countColons = (/** @type {string} */ json) => json.replace(/"(\\.|[^"\\])*"/g, "").split(":").length;
    const isValidEncoding = "v" in fields ? text === line : countColons(text) === countColons(line); // Rejects duplicate keys.
    if (!isValidEncoding || !/^ed25519:[0-9a-f]{128}$/.test(signature) || !Number.isSafeInteger(fields.seq)) return;
    return { line, body, fields, hash, signature: Buffer.from(signature.slice(8), "hex") };
  } catch {
    return undefined;
  }
}

/** @param {Entry} entry @returns {Handover[]} the handovers that it lists, or none if any is invalid */
function parseHandovers({ fields }) {
  const handovers = /** @type {Handover[]} */ (JSON.parse(fields.handovers ?? "[]"));
  const isValid = handovers.every(({ seq, prev_hash, from, to, from_signature, to_signature }, index) => {
    const statement = `aegis-handover/1\n${seq}\n${prev_hash}\n${from}\n${to}\n`;
    const isSignedWith = (/** @type {string[]} */ [key, signature]) => !isWeakKey(key) && isValidSignature(key, statement, Buffer.from(signature, "base64"));
    return (index === 0 || handovers[index - 1].to === from) && [[from, from_signature], [to, to_signature]].every(isSignedWith);
  });
  return isValid ? handovers : [];
}

/** @param {string} file */
function readCheckpoint(file) {
  if (!fs.existsSync(file)) return undefined;
  const [origin, size, root, ...signatures] = fs.readFileSync(file, "utf8").trim().split(/\s*\n\s*/);
  if (!/^(0|[1-9]\d*)$/.test(size) || signatures.length === 0) throw new Error(`${file} is not a checkpoint`);
  const isSignedBy = (/** @type {string} */ key) =>
    signatures.some((line) => {
      const bytes = Buffer.from(line.replace(`— ${origin} `, ""), "base64");
      const keyId = sha256(`${origin}\n\x01`, Buffer.from(key, "hex")).subarray(0, 4);
      return keyId.equals(bytes.subarray(0, 4)) && isValidSignature(key, `${origin}\n${size}\n${root}\n`, bytes.subarray(4));
    });
  return { origin, size: Number(size), root, isSignedBy };
}

/** Returns `mark_key` of the first valid mark, which is the log's first signing key. @param {string} logPath */
async function findFirstKey(logPath) {
  for await (const { text } of readLines(logPath)) {
    const entry = text.includes('"mark_key":"') ? parseEntry(text) : undefined;
    if (entry && hasValidHash(entry) && !isWeakKey(entry.fields.mark_key)) return /** @type {string} */ (entry.fields.mark_key);
  }
  return undefined;
}

/** @param {Entry} entry */
const hasValidHash = ({ fields, body, hash }) => hash === `sha256:${sha256(String(fields.prev_hash), body).toString("hex")}`;

/** @param {string} trustedKey @param {string} logPath @returns {Promise<string>} */
async function verifyLog(trustedKey, logPath) {
  const checkpoint = readCheckpoint(`${logPath}.checkpoint`);
  const keys = [(await findFirstKey(logPath)) ?? trustedKey];
  /** @type {{ tree: Buffer[], handovers: Handover[], origin?: string, rootAtCheckpoint?: string, firstEntry?: Record<string, any> }} */
  const state = { tree: [], handovers: [] };
  let [size, seq, lastHash, prunedBefore, checkpointKeyIndex] = [0, 0, ZERO_HASH, 0, 0];
  const formatFailure = (/** @type {string} */ reason, index = size) => `FAIL: entry ${index}: ${reason}`;
  const computeRoot = () => (size === 0 ? sha256() : state.tree.reduceRight(hashChildren)).toString("base64");

  for await (const { text, isTorn } of readLines(logPath)) {
    if (/^[ \t\r\f]*$/.test(text)) continue;
    const entry = parseEntry(text);
    if (!entry && isTorn && !/","signature":"ed25519:.{130}/s.test(text)) break;
    if (!entry || !hasValidHash(entry)) return formatFailure("edited");
    const { fields } = entry;
    if (!state.firstEntry && fields.mark_size > 0) {
      const nodes = Buffer.from(fields.mark_tree, "base64");
      state.tree = Array.from({ length: nodes.length / 32 }, (_, index) => nodes.subarray(32 * index, 32 * index + 32));
      [size, seq, lastHash] = [fields.mark_size, fields.seq, fields.prev_hash];
    } else if (!state.firstEntry && fields.seq === 1 && fields.prev_hash === ZERO_HASH) seq = 1;
    state.firstEntry ??= { ...fields, index: size };
    if (size === checkpoint?.size) state.rootAtCheckpoint = computeRoot();

    const key = keys[keys.length - 1];
    if (fields.seq !== seq) return formatFailure(`removed, reordered or forked: entry ${fields.seq} stands here`);
    if (fields.prev_hash !== lastHash) return formatFailure("forked");
    if (!isValidSignature(key, entry.body, entry.signature)) return formatFailure("edited, or signed by another key");
    if ((fields.v ?? 1) !== 1) throw new Error(`entry ${seq} is in a newer format`);
    if ("mark_key" in fields) {
      const isSameTree = fields.mark_size === size && fields.mark_tree === Buffer.concat(state.tree).toString("base64");
      if (fields.mark_key !== key || !isSameTree || (state.origin ??= fields.mark_origin) !== fields.mark_origin) return formatFailure("forked");
    }
    if (fields.kind === "break" || "mark_broken" in fields) return formatFailure(`the signer recorded a break: ${fields.reason}`);
    if ("handovers" in fields) state.handovers = parseHandovers(entry);
    if (fields.kind === "prune") prunedBefore = fields.before;
    if (size < (checkpoint?.size ?? 0)) checkpointKeyIndex = keys.length - 1;
    if (fields.kind === "rotate") {
      const handover = parseHandovers(entry).pop();
      if (handover?.seq !== seq || handover.prev_hash !== lastHash || handover.from !== key) return formatFailure("other key");
      keys.push(handover.to);
    }

    state.tree.push(sha256("\x00", entry.line));
    for (let carry = size; carry % 2 === 1; carry = (carry - 1) / 2) state.tree.push(state.tree.splice(-2).reduceRight(hashChildren));
    [size, seq, lastHash] = [size + 1, seq + 1, entry.hash];
    if (size === checkpoint?.size) state.rootAtCheckpoint = computeRoot();
  }

  const startIndex = state.firstEntry?.index ?? 0;
  const earlierHandovers = state.handovers.slice(0, state.handovers.findIndex(({ to }) => to === keys[0]) + 1);
  if (!keys.includes(trustedKey) && !earlierHandovers.some(({ from }) => from === trustedKey)) return formatFailure("other key", startIndex);
  if (startIndex > 0 && state.firstEntry?.seq > prunedBefore) return formatFailure("removed", prunedBefore + startIndex - state.firstEntry?.seq);
  if (checkpoint) {
    if (!keys.slice(checkpointKeyIndex).some(checkpoint.isSignedBy)) return formatFailure("the checkpoint is not signed by the log's key");
    if (checkpoint.size > size) return formatFailure("tail cut");
    if (size > 0 && checkpoint.root !== state.rootAtCheckpoint) return formatFailure("forked: history was rewritten", checkpoint.size - 1);
    if (checkpoint.origin !== (state.origin ?? checkpoint.origin)) return formatFailure("forked: the checkpoint is for another log", startIndex);
  }
  if (size === 0) throw new Error(`the log ${logPath} is empty or does not exist`);
  return `OK: ${size - startIndex} entries verified${checkpoint ? "" : "\nnote: the tail was not checked: there is no checkpoint"}`;
}

try {
  const [keyFile, logPath, extraArgument] = process.argv.slice(2);
  if (!logPath || extraArgument) throw new Error("usage: node verify/reference.js PUBLIC_KEY LOG");
  const verdict = await verifyLog(readKey(keyFile), logPath);
  console.log(verdict.replace(/[^\n -~]/g, "?"));
  process.exitCode = verdict.startsWith("OK") ? 0 : 1;
} catch (error) {
  console.error(/** @type {Error} */ (error).message);
  process.exitCode = 2;
}
