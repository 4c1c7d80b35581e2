// Runs a scenario, and reduces its outputs to what every later build must reproduce.
import fs from "node:fs";
import { AEGIS, ROOT } from "../support/sandbox.js";
import { collectorRequests, LOG, parseLines, readFile, runAegis, runOperation, unpackFixture } from "./fixture.js";

const { version: PACKAGE_VERSION } = JSON.parse(fs.readFileSync(`${ROOT}/package.json`, "utf8"));

/** The dotted paths of fields that hold English prose, which may be reworded. A value without a space is an enum. */
const PROSE_PATH = /(\.(message|errors?|warnings|fix|promise|description|title|notification|toml|cause|verdict|blockReason|decisionReason)|(?<!\.review)\.reason|^\.summary|\.(message|help|shortDescription)\.text)$/;
/** Fields of a new entry that differ between runs. */
const VOLATILE_ENTRY_KEYS = new Set(["seq", "ts", "salt", "prev_hash", "this_hash", "signature", "args_hash", "result_hash", "log_id", "commit", "row_ms"]);
const SUGGESTED_COMMAND = /(?<=`)\/?(?:aegis|openclaw) [^`]+(?=`)/g;
const TIMESTAMP = /\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z/g;
const ARCHIVE_NAME = /(\d{4})(\d\d)(\d\dT\d\d)(\d\d)(\d\dZ)-[0-9a-f]{4}/g;

export const getSnapshotUrl = (groupName) => new URL(`snapshots/${groupName}.json`, import.meta.url);

function normalizeString(value, path, { volatileKeys, startTime }) {
  if (volatileKeys.some((key) => path.endsWith(`.${key}`))) return "<volatile>";
  if (path === ".reply") return ["<prose>", ...new Set(value.match(SUGGESTED_COMMAND))];
  const isCommand = path.endsWith(".fix") && value.startsWith("openclaw ");
  if (PROSE_PATH.test(path) && value.includes(" ") && !isCommand) return "<prose>";
  if (value === PACKAGE_VERSION && /\.(driver|scope|serverInfo)\.\w*[vV]ersion$/.test(path)) return "<version>";
  const isAfterStartTime = (timestamp) => Date.parse(timestamp) >= startTime && Date.parse(timestamp) <= Date.now();
  return value
    .replace(TIMESTAMP, (timestamp) => (isAfterStartTime(timestamp) ? "<now>" : timestamp))
    .replace(ARCHIVE_NAME, (name) => (isAfterStartTime(name.replace(ARCHIVE_NAME, "$1-$2-$3:$4:$5")) ? "<new archive>" : name))
    .replaceAll(process.execPath, "<node>")
    .replaceAll(AEGIS, "<aegis>")
    .replaceAll(`signer-${PACKAGE_VERSION}`, "signer-<version>");
}

/** `path` has the names of the fields that lead to `value`, each after a dot, and no array indexes. */
function normalizeValue(value, path, context) {
  if (typeof value === "string") return normalizeString(value, path, context);
  if (Array.isArray(value)) return value.map((item) => normalizeValue(item, path, context));
  if (value === null || typeof value !== "object") return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, normalizeValue(item, `${path}.${name}`, context)]));
}

/** Returns the JSON documents in `stdout`, or its lines if it is not JSON. */
function parseOutput(stdout) {
  try {
    return stdout.startsWith("{\n") || stdout.startsWith("[\n") ? [JSON.parse(stdout)] : parseLines(stdout);
  } catch {
    return stdout.split("\n");
  }
}

/**
 * Returns the distinct entries of each kind. Their number and order, the anchors and the marks are left out, and so are
 * `migration` and `observations` entries, because they depend on the version of the stored state. So is a `skills-scan` without changes,
 * which follows any edit of the bundled rule file.
 */
function summarizeEntries(entries, context) {
  const summaries = new Map();
  for (const entry of entries.filter(({ kind, changes }) => !["migration", "observations"].includes(kind) && !(kind === "skills-scan" && changes === 0))) {
    const fields = Object.entries(entry).filter(([name]) => !/^(anchor|mark_)/.test(name));
    const summary = fields.map(([name, value]) => (VOLATILE_ENTRY_KEYS.has(name) ? name : `${name}=${normalizeValue(value, `.${name}`, context)}`));
    summaries.set(entry.kind, (summaries.get(entry.kind) ?? new Set()).add(summary.join(" ")));
  }
  return Object.fromEntries([...summaries.keys()].sort().map((kind) => [kind, [...summaries.get(kind)].sort()]));
}

/** Resolves to one record for each step of `scenario` that runs a process. */
export async function captureScenario(scenario) {
  const { steps, volatileKeys = [] } = Array.isArray(scenario) ? { steps: scenario } : scenario;
  // Some timestamps are truncated to a second.
  const context = { volatileKeys, startTime: Date.now() - 1000 };
  const records = [];
  unpackFixture();
  collectorRequests.length = 0;
  for (const step of steps) {
    if (typeof step === "function") {
      step();
      continue;
    }
    const { command, operation, args, isText, ...options } = typeof step === "string" ? { command: step } : step;
    const previousLines = new Set(readFile(LOG).split("\n"));
    const { exitCode, stdout } = await (command ? runAegis(command, options) : runOperation(operation, ...args));
    const newLines = readFile(LOG).split("\n").filter((line) => !previousLines.has(line));
    records.push({
      step: command ? `aegis ${command}` : `${operation} ${JSON.stringify(args)}`,
      exitCode,
      output: isText ? stdout && "<text>" : normalizeValue(parseOutput(stdout), "", context),
      ...(collectorRequests.length > 0 && { posted: normalizeValue(collectorRequests.splice(0), "", context) }),
      appended: summarizeEntries(parseLines(newLines.join("\n")), context),
    });
  }
  return records;
}
