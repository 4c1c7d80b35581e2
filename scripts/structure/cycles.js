// Finds import cycles among Rust files, among JavaScript files, and among the directories of either.
//
// A file depends on the file that defines each item that it names, however many re-exports lie between them. A `mod`
// declaration or a `pub use` alone is no dependency. A parent module and its child count like any two files, so an item
// that both need belongs in a third file, which the parent can re-export. Method calls are not resolved.
import fs from "node:fs";
import path from "node:path";
import { importTool } from "../../__test__/support/tools.js";
import { findStrongComponents } from "./graph.js";
import { readCrate } from "./rust-modules.js";

const espree = await importTool("espree");
const IGNORED_DIRECTORIES = /^(\..*|dist|fixtures|node_modules|target|vendor)$/;

/** Returns the result of `readCrate` for the root package and each of `crates/`, by the package's directory. */
export function readWorkspace(rootDirectory) {
  const cratesDirectory = path.join(rootDirectory, "crates");
  const members = fs.existsSync(cratesDirectory) ? fs.readdirSync(cratesDirectory).map((name) => `crates/${name}`) : [];
  return new Map([".", ...members].map((directory) => [directory, readCrate(rootDirectory, path.posix.join(directory, "src/lib.rs"))]));
}

/** Returns the cycles among files, then those that involve a directory, whose node name ends with a slash. */
export function findImportCycles(rootDirectory) {
  const references = [
    ...[...readWorkspace(rootDirectory).values()].flatMap((crate) => crate.references.filter(({ isReExport }) => !isReExport)),
    ...listScripts(rootDirectory, ".").flatMap((file) => readScriptImports(rootDirectory, file)),
  ];
  const edges = references.map(({ from, to, line, name }) => ({ from, to, description: `${from}:${line} uses ${name} (${to})` }));
  // Test directories group files by subject and are not layers, so only their files must be free of cycles.
  const siblingEdges = edges.filter(({ from }) => !from.startsWith("__test__/")).map(toSiblingEdge);
  const directoryCycles = findStrongComponents(siblingEdges).filter(({ nodes }) => nodes.some((node) => node.endsWith("/")));
  return [...findStrongComponents(edges), ...directoryCycles];
}

export function formatCycle({ nodes, edges }) {
  return [`cycle: ${nodes.join(", ")}`, ...edges.map(({ description }) => `  ${description}`)].join("\n");
}

/** Replaces both files of `edge` with the entries of their closest common directory that contain them. */
function toSiblingEdge(edge) {
  const [fromParts, toParts] = [edge.from, edge.to].map((file) => file.split(/(?<=\/)/));
  const partCount = fromParts.findIndex((part, index) => part !== toParts[index]) + 1;
  return { ...edge, from: fromParts.slice(0, partCount).join(""), to: toParts.slice(0, partCount).join("") };
}

function listScripts(rootDirectory, directory) {
  return fs.readdirSync(path.join(rootDirectory, directory), { withFileTypes: true }).flatMap((entry) => {
    const entryPath = path.posix.join(directory, entry.name);
    if (entry.isDirectory()) return IGNORED_DIRECTORIES.test(entry.name) ? [] : listScripts(rootDirectory, entryPath);
    return /\.[cm]?js$/.test(entry.name) ? [entryPath] : [];
  });
}

/** Static and dynamic imports and re-exports all count, because each loads the module. */
function readScriptImports(rootDirectory, file) {
  const source = fs.readFileSync(path.join(rootDirectory, file), "utf8");
  const tokens = espree.tokenize(source, { ecmaVersion: "latest", sourceType: "module", loc: true });
  return tokens.flatMap(({ type, value, loc }, index) => {
    if (type !== "String" || !/^.\.\.?\//.test(value)) return [];
    const precedingText = tokens.slice(Math.max(index - 2, 0), index).map((token) => token.value).join(" ");
    if (!/\b(from|import|import \(|require \()$/.test(precedingText)) return [];
    return [{ from: file, to: path.posix.join(path.posix.dirname(file), value.slice(1, -1)), line: loc.start.line, name: value }];
  });
}
