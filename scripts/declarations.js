// Usage: node scripts/declarations.js [--check]
// Generates lib/native.d.ts from the #[napi] items in src/node. With --check, fails if the committed file differs.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";

const OUTPUT_FILE = new URL("../lib/native.d.ts", import.meta.url);
const HEADER = `// The addon's exports. Generated from src/node by \`npm run declarations\`; do not edit.

/** The addon validates this argument at run time, and reports a mismatch as \`AEGIS_INVALID\`. */
type Unvalidated<T> = T
`;

/** Returns napi-derive's record of each item. It runs clippy, as scripts/lint.sh does, to reuse the checked dependencies. */
function readDefinitions() {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), "aegis-type-def-"));
  try {
    const env = { ...process.env, AEGIS_TYPE_DEF_DIR: directory };
    execFileSync("sh", ["-c", '. "$0" && cd "$root" && cargo clippy --quiet --locked --workspace --lib', path.join(path.dirname(process.argv[1]), "env.sh")], { env, stdio: "inherit" });
    return fs.readFileSync(path.join(directory, "aegis"), "utf8").trim().split("\n").map((line) => JSON.parse(line));
  } finally {
    fs.rmSync(directory, { recursive: true });
  }
}

function formatBlock(members) {
  const lines = members.split("\n").map((line) => line.trim()).filter(Boolean);
  return `{\n${lines.map((line) => `${line.startsWith("*") ? "   " : "  "}${line}\n`).join("")}}`;
}

function formatDefinition({ kind, name, def, js_doc: comment }, definitions) {
  // napi-derive declares an `Option` inside a promise as if it were an argument. It resolves to null, never undefined.
  def = def.replace(/(Promise<\w+) \| undefined/g, "$1");
  if (kind === "fn") return `${comment}export declare ${def.trim()}`;
  if (kind === "interface") return `${comment}export interface ${name} ${formatBlock(def)}`;
  if (kind !== "struct") throw new Error(`${name} has the unsupported kind ${kind}`);
  const members = definitions.filter((definition) => definition.name === name).map((definition) => definition.def);
  // The private field makes the class nominal. Otherwise any value would be assignable to a class with no methods.
  return `${comment}export declare class ${name} ${formatBlock(["#private", ...members].join("\n"))}`;
}

const definitions = readDefinitions();
const declarations = definitions.filter(({ kind }) => kind !== "impl").map((definition) => `${formatDefinition(definition, definitions)}\n`);
const expectedText = [HEADER, ...declarations].join("\n");
if (!process.argv.includes("--check")) {
  fs.writeFileSync(OUTPUT_FILE, expectedText);
} else if (fs.readFileSync(OUTPUT_FILE, "utf8") !== expectedText) {
  console.error("lib/native.d.ts does not match src/node; run `npm run declarations`");
  process.exitCode = 1;
}
