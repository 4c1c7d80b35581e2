// Reads a crate's module tree, and resolves each path in it to the file that defines the item.
import fs from "node:fs";
import path from "node:path";
import { findClosingIndex, isIdentifier, tokenizeRust } from "./rust-tokens.js";

const DEFINITION_KEYWORDS = new Set(["const", "enum", "fn", "static", "struct", "trait", "type", "union"]);

/**
 * Reads the crate whose root module is `rootFile`. All file names are relative to `rootDirectory`.
 * Returns `files`, a map from each file to its tokens, and `references`, which has `{ from, to, line, name, isReExport }`
 * for each path in file `from` to an item that file `to` defines.
 */
export function readCrate(rootDirectory, rootFile) {
  const crate = { rootDirectory, files: new Map(), modules: [] };
  readModuleFile(crate, createModule(crate, undefined, undefined, rootFile));

  const references = crate.modules.flatMap((module) =>
    module.paths.flatMap(({ segments, line, isReExport = false }) => {
      const target = resolvePath(module, segments, false, new Set());
      // Naming a module is no dependency: the paths through that name are.
      if (!target || target.module.file === module.file || (target.isModule && !isReExport)) return [];
      return [{ from: module.file, to: target.module.file, line, name: segments.join("::"), isReExport }];
    }),
  );
  return { files: crate.files, references };
}

function createModule(crate, parent, name, file) {
  const module = {
    parent,
    file,
    childDirectory: parent ? path.posix.join(parent.childDirectory, name) : path.posix.dirname(file),
    children: new Map(),
    definitions: new Set(),
    imports: [],
    paths: [],
  };
  parent?.children.set(name, module);
  crate.modules.push(module);
  return module;
}

function readModuleFile(crate, module) {
  const tokens = tokenizeRust(fs.readFileSync(path.join(crate.rootDirectory, module.file), "utf8"));
  crate.files.set(module.file, tokens);
  parseModule(crate, module, tokens);
}

function findModuleFile(crate, parent, name) {
  const candidates = [`${name}.rs`, `${name}/mod.rs`].map((file) => path.posix.join(parent.childDirectory, file));
  const file = candidates.find((candidate) => fs.existsSync(path.join(crate.rootDirectory, candidate)));
  if (!file) throw new Error(`${parent.file} declares module ${name}, but neither ${candidates.join(" nor ")} exists`);
  return file;
}

function parseModule(crate, module, tokens) {
  const getText = (index) => tokens[index]?.text;
  let braceDepth = 0;
  for (let index = 0; index < tokens.length; index++) {
    const { text, line } = tokens[index];
    if (text === "{" || text === "}") {
      braceDepth += text === "{" ? 1 : -1;
    } else if (text === "mod" && getText(index + 2) === ";") {
      const name = getText(++index);
      readModuleFile(crate, createModule(crate, module, name, findModuleFile(crate, module, name)));
    } else if (text === "mod" && getText(index + 2) === "{") {
      const closingIndex = findClosingIndex(tokens, index + 2);
      parseModule(crate, createModule(crate, module, getText(index + 1), module.file), tokens.slice(index + 3, closingIndex));
      index = closingIndex;
    } else if (text === "use" && getText(index + 1) !== "<") {
      const isReExport = getText(index - 1) === "pub" || getText(index - 1) === ")";
      const imports = [];
      index = parseUseTree(tokens, index + 1, [], imports);
      module.imports.push(...imports);
      module.paths.push(...imports.map(({ segments }) => ({ segments, line, isReExport })));
    } else if (DEFINITION_KEYWORDS.has(getText(index - 1)) && getText(index + 1) !== "::" && isIdentifier(text)) {
      if (braceDepth === 0) module.definitions.add(text);
    } else if (isIdentifier(text) && getText(index - 1) !== "." && getText(index - 1) !== "::") {
      const segments = [text];
      while (getText(index + 1) === "::" && isIdentifier(getText(index + 2))) segments.push(getText((index += 2)));
      // A single lower-case name is a variable or a field, unless it is called.
      if (segments.length > 1 || /^[A-Z]/.test(text) || ["(", "::", "!"].includes(getText(index + 1))) module.paths.push({ segments, line });
    }
  }
}

/** Appends `{ segments, name }` to `imports` for each leaf (`name` is "*" for a glob), and returns the index after the tree. */
function parseUseTree(tokens, startIndex, prefix, imports) {
  const segments = [...prefix];
  let index = startIndex;
  for (; tokens[index].text !== "as" && /^(\w|::|\$)/.test(tokens[index].text); index++) {
    const { text } = tokens[index];
    if (isIdentifier(text) && (text !== "self" || segments.length === 0)) segments.push(text);
  }
  switch (tokens[index].text) {
    case "{":
      while (tokens[index].text !== "}" && tokens[++index].text !== "}") index = parseUseTree(tokens, index, segments, imports);
      return index + 1;
    case "*":
      imports.push({ segments, name: "*" });
      return index + 1;
    case "as":
      imports.push({ segments, name: tokens[index + 1].text });
      return index + 2;
    default:
      imports.push({ segments, name: segments.at(-1) });
      return index;
  }
}

/**
 * Returns `{ module, isModule }`: the module that `segments` names, or the one that defines the item that it names.
 * Returns undefined for a path outside the crate. `activeImports` holds the imports being resolved, to stop recursion.
 */
function resolvePath(startModule, segments, prefersModule, activeImports) {
  let target = { module: startModule, isModule: true };
  for (const [index, name] of segments.entries()) {
    const { module } = target;
    target = resolveName(module, name, prefersModule || index < segments.length - 1, activeImports);
    // A name that a module of this crate neither defines nor imports was defined there by a macro.
    const isMacroDefined = index > 0 && !target && !module.imports.some((entry) => entry.name === name);
    if (isMacroDefined) return { module, isModule: false };
    if (!target?.isModule) break;
  }
  return target;
}

/** A module and a function can have the same name; `prefersModule` selects between them. */
function resolveName(module, name, prefersModule, activeImports) {
  if (name === "self") return { module, isModule: true };
  if (name === "super") return module.parent && { module: module.parent, isModule: true };
  if (name === "crate") return module.parent ? resolveName(module.parent, name) : { module, isModule: true };

  const resolveImports = (importName) =>
    module.imports
      .filter((entry) => entry.name === importName && !activeImports.has(entry))
      .flatMap((entry) => {
        const nestedImports = new Set(activeImports).add(entry);
        const target = resolvePath(module, entry.segments, prefersModule || importName === "*", nestedImports);
        return (importName === "*" ? target?.isModule && resolveName(target.module, name, prefersModule, nestedImports) : target) || [];
      });

  const candidates = [
    ...(module.children.has(name) ? [{ module: module.children.get(name), isModule: true }] : []),
    ...(module.definitions.has(name) ? [{ module, isModule: false }] : []),
    ...resolveImports(name),
  ];
  const isShadowed = module.imports.some((entry) => entry.name === name);
  return candidates.find(({ isModule }) => isModule === prefersModule) ?? candidates[0] ?? (isShadowed ? undefined : resolveImports("*")[0]);
}
