// The nine-field log written directly on node:crypto: no masking, lock, checkpoint or sync.
// As a program, it verifies: node baseline.js PUBLIC_KEY LOG
import crypto from "node:crypto";
import fs from "node:fs";
import { fileURLToPath } from "node:url";

const ZERO_HASH = `sha256:${"0".repeat(64)}`;
const computeDigest = (text) => `sha256:${crypto.createHash("sha256").update(text).digest("hex")}`;

function toSortedJson(value) {
  if (value === null || typeof value !== "object") return JSON.stringify(value) ?? "null";
  if (Array.isArray(value)) return `[${value.map(toSortedJson).join(",")}]`;
  const names = Object.keys(value).filter((name) => value[name] !== undefined);
  return `{${names.sort().map((name) => `${JSON.stringify(name)}:${toSortedJson(value[name])}`).join(",")}}`;
}

/** Returns an `after_tool_call` handler. */
export function createBaselineSigner(file, privateKey) {
  let [seq, previousHash] = [0, ZERO_HASH];
  return (event, ctx) => {
    const body = {
      agent: ctx.agentId,
      args_hash: computeDigest(toSortedJson(event.params)),
      prev_hash: previousHash,
      result_hash: computeDigest(toSortedJson(event.result)),
      seq: seq++,
      tool: event.toolName,
      ts: new Date().toISOString(),
    };
    const text = JSON.stringify(body);
    previousHash = computeDigest(previousHash + text);
    const signature = `ed25519:${crypto.sign(null, Buffer.from(text), privateKey).toString("hex")}`;
    fs.appendFileSync(file, `${JSON.stringify({ ...body, this_hash: previousHash, signature })}\n`);
  };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) {
  const publicKey = crypto.createPublicKey(fs.readFileSync(process.argv[2]));
  let [entryCount, previousHash] = [0, ZERO_HASH];
  for (const line of fs.readFileSync(process.argv[3], "utf8").split("\n").filter(Boolean)) {
    const { this_hash, signature, ...body } = JSON.parse(line);
    const text = toSortedJson(body);
    const isLinked = body.seq === entryCount++ && body.prev_hash === previousHash && this_hash === computeDigest(previousHash + text);
    if (!isLinked || !crypto.verify(null, Buffer.from(text), publicKey, Buffer.from(signature.slice(8), "hex"))) process.exit(1);
    previousHash = this_hash;
  }
  console.log(`OK: ${entryCount} entries verified`);
}
