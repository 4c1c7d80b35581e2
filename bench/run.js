// `node bench/run.js [--json FILE] [PART...]`: runs each bench/PART.js in a separate process. A part's own modules are in
// subdirectories. With --json, FILE receives every measurement as an array of `{ name, value, unit }`.
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const benchDirectory = path.dirname(fileURLToPath(import.meta.url));
const availableParts = fs
  .readdirSync(benchDirectory)
  .filter((file) => file.endsWith(".js") && !["run.js", "measure.js"].includes(file))
  .map((file) => path.basename(file, ".js"));
const { values: flags, positionals } = parseArgs({ options: { json: { type: "string" } }, allowPositionals: true });
const parts = positionals.length > 0 ? positionals : availableParts;

const unknownParts = parts.filter((part) => !availableParts.includes(part));
if (unknownParts.length > 0) {
  console.error(`No benchmark named ${unknownParts.join(", ")}. Available parts: ${availableParts.join(", ")}.`);
  process.exit(2);
}

// With this set, Node 20 parses the certificates at every start, which doubles its startup time.
delete process.env.NODE_EXTRA_CA_CERTS;

if (flags.json) {
  fs.writeFileSync(flags.json, "[]\n");
  process.env.AEGIS_BENCH_JSON = path.resolve(flags.json);
}

console.log(`${os.cpus()[0]?.model}, ${os.availableParallelism()} cores, ${os.type()} ${os.arch()}, Node ${process.version}`);
const failedParts = parts.filter((part) => spawnSync(process.execPath, [path.join(benchDirectory, `${part}.js`)], { stdio: "inherit" }).status !== 0);
if (failedParts.length > 0) {
  console.error(`\nMissed a target or failed: ${failedParts.join(", ")}`);
  process.exitCode = 1;
}
