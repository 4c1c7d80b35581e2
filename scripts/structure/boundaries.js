// The rules that keep the trust path small and the features independent of the command line and of Node.
import { execFileSync } from "node:child_process";
import { findClosingIndex } from "./rust-tokens.js";

export const CRATE_CATEGORIES = {
  napi: /^napi(-|$)/,
  git: /^(gix|git2|libgit2)(-|$)/,
  archive: /^(zip|tar|flate2|miniz_oxide|zlib-rs|zstd|bzip2|xz2)(-|$)/,
  template: /^(maud|askama|handlebars|minijinja|tera)([-_]|$)/,
  http: /^(ureq|reqwest|hyper|curl|minreq|attohttpc|http|rustls)(-|$)/,
  signer: /^aegis-signer$/,
};

const PRIVATE_KEY_TYPE = /\b\w*(PrivateKey|SecretKey|SigningKey|Keypair|KeyPair)\w*/g;
const FILE_WRITE = new RegExp(
  [
    String.raw`\b(OpenOptions|DirBuilder|tempfile|WRONLY|RDWR)\b`,
    String.raw`\b(create_dir|create_dir_all|remove_file|remove_dir|remove_dir_all|hard_link|set_permissions|set_modified|set_times|set_len)\b`,
    String.raw`\bFile :: (create|create_new|options)\b`,
    String.raw`\bfs :: (\{ [^;]*?)?\b(write|copy|rename|symlink)\b`,
  ].join("|"),
  "g",
);

/** Returns the names of the crates that `packageName` links on any platform, directly or not. */
export function listDependencies(rootDirectory, packageName) {
  const args = ["tree", "--quiet", "--locked", "--package", packageName, "--edges", "normal", "--target", "all", "--prefix", "none"];
  const lines = execFileSync("cargo", args, { cwd: rootDirectory, encoding: "utf8" }).trim().split("\n");
  return [...new Set(lines.slice(1).map((line) => line.split(" ")[0]))];
}

/** Returns a description of each violation in `workspace`, which is the result of `readWorkspace`. */
export function findBoundaryViolations(workspace) {
  const allFiles = [...workspace.values()].flatMap((crate) => [...crate.files]);
  const selectFiles = (pattern) => allFiles.filter(([file]) => pattern.test(file));
  const logFiles = selectFiles(/^crates\/aegis-log\//);
  const isEntryPoint = (file) => /^src\/(cli|node)[/.]/.test(file);

  return [
    ...findMatches(selectFiles(/^(?!src\/node[/.])/), /\bnapi(_\w+)?\b/g, "only src/node may use napi"),
    ...findMatches(logFiles, PRIVATE_KEY_TYPE, "aegis-log must not name a private key type"),
    ...findMatches(logFiles, buildWritePattern(selectFiles(/^crates\/aegis-common\//)), "aegis-log must not write files"),
    ...workspace
      .get(".")
      .references.filter(({ from, to }) => isEntryPoint(to) && !isEntryPoint(from) && from !== "src/lib.rs")
      .map(({ from, name }) => `${from}: ${name}: a feature must not import src/cli or src/node`),
  ];
}

const joinTokens = (tokens) => tokens.map(({ text }) => text).join(" ");

function findMatches(files, pattern, rule) {
  return files.flatMap(([file, tokens]) => [...new Set(joinTokens(tokens).match(pattern))].map((text) => `${file}: ${text}: ${rule}`));
}

/** Extends FILE_WRITE with the name of each function and type in `files` that writes, directly or through another. */
function buildWritePattern(files) {
  let pattern = FILE_WRITE;
  let remainingItems = files.flatMap(([, tokens]) => listItems(tokens));
  for (;;) {
    const writers = remainingItems.filter(({ code }) => code.match(pattern));
    if (writers.length === 0) return pattern;
    remainingItems = remainingItems.filter((item) => !writers.includes(item));
    pattern = new RegExp(`${pattern.source}|(?<!\\. )\\b(${writers.map(({ name }) => name).join("|")})\\b`, "g");
  }
}

/** Returns `{ name, code }` for each free function and each `impl` block, which is named after its type. */
function listItems(tokens) {
  const items = [];
  for (let index = 0; index < tokens.length; index++) {
    if (tokens[index].text !== "fn" && tokens[index].text !== "impl") continue;
    const bodyIndex = tokens.findIndex(({ text }, laterIndex) => laterIndex > index && text === "{");
    if (bodyIndex < 0) break;
    const endIndex = findClosingIndex(tokens, bodyIndex);
    const header = joinTokens(tokens.slice(index, bodyIndex));
    const name = /^(?:fn|impl .*?\bfor|impl(?: < .*? >)?) (?:\w+ :: )*(\w+)/.exec(header)?.[1];
    if (!name) continue;
    items.push({ name, code: joinTokens(tokens.slice(index, endIndex)) });
    index = endIndex;
  }
  return items;
}
