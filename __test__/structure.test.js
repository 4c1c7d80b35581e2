// The source has no import cycle and keeps its crate boundaries. The tests on small trees prove that each check can fail.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { CRATE_CATEGORIES, findBoundaryViolations, listDependencies } from "../scripts/structure/boundaries.js";
import { findImportCycles, formatCycle, readWorkspace } from "../scripts/structure/cycles.js";
import { createSandbox, ROOT } from "./support/sandbox.js";

describe("this checkout", () => {
  test("has no import cycle", () => {
    assert.equal(findImportCycles(ROOT).map(formatCycle).join("\n"), "");
  });

  test("keeps private keys and writes out of aegis-log, napi in src/node, and features below src/cli and src/node", () => {
    const workspace = readWorkspace(ROOT);
    for (const directory of [".", "crates/aegis-common", "crates/aegis-log"]) assert.ok(workspace.get(directory)?.references.length, directory);
    assert.deepEqual(findBoundaryViolations(workspace), []);
  });

  for (const [packageName, forbiddenCategories] of [
    ["aegis-log", ["napi", "git", "archive", "template", "http", "signer"]],
    ["aegis-signer", ["napi", "git", "archive", "template"]],
  ]) {
    test(`${packageName} depends on no crate of these categories: ${forbiddenCategories.join(", ")}`, () => {
      const [dependencies, addonDependencies] = [packageName, "aegis"].map((name) => listDependencies(ROOT, name));
      for (const category of forbiddenCategories) {
        const isInCategory = (name) => CRATE_CATEGORIES[category].test(name);
        assert.ok(addonDependencies.some(isInCategory), `the pattern for ${category} matches a dependency of the addon`);
        assert.deepEqual(dependencies.filter(isInCategory), []);
      }
    });
  }
});

/** Writes `files`, a map from path to content, and returns their root directory. */
function writeTree(files) {
  const sandbox = createSandbox();
  for (const [file, content] of Object.entries({ "src/lib.rs": "", ...files })) sandbox.writeFile(file, content);
  return sandbox.home;
}

describe("the cycle check", () => {
  const listCycles = (files) => findImportCycles(writeTree(files)).map(({ nodes }) => nodes.join(" "));
  /** b.rs uses a.rs, so there is a cycle exactly if `code`, in a.rs, depends on b.rs. */
  const listCyclesWithCode = (code) =>
    listCycles({
      "src/lib.rs": "mod a; mod b; mod facade; pub use b::*;",
      "src/a.rs": `pub struct A;\n${code}`,
      "src/b.rs": "use crate::a::A; pub struct B(A); pub fn run() {}",
      "src/facade.rs": "pub use crate::b::{B as Renamed, run as b};",
    });

  for (const [description, code] of Object.entries({
    "a use declaration": "use crate::b::B;",
    "a nested use tree": "use crate::{facade::{self,}, b::{self as alias, B as _}};",
    "an inline crate path": "fn f() { crate::b::run() }",
    "an inline super path": "fn f(_: Vec<super::b::B>) {}",
    "a path through an imported module": "use crate::b; fn f() { b::run() }",
    "a glob import": "use crate::b::*; fn f() { run() }",
    "a renamed re-export": "use crate::facade::Renamed;",
    "a glob re-export": "use crate::B;",
    "a re-export that the file also uses": "pub use crate::b::B; fn f(_: B) {}",
    "a function named like a module": "use crate::{b, facade::b}; fn f() { b() }",
    "an inline module": "mod inner { use super::super::b::B; }",
    "an item that a macro defines": "use crate::b::Generated;",
    "code after a test item": "#[cfg(test)] fn t<X, Y>() {} use crate::b::B;",
    "code after a quote character and a lifetime": `fn f<'a>() { '"'; '\\''; crate::b::run(); '"'; }`,
    "cfg(not(test)) code": "#[cfg(not(test))] use crate::b::B;",
  })) {
    test(`follows ${description}`, () => assert.deepEqual(listCyclesWithCode(code), ["src/a.rs src/b.rs"]));
  }

  for (const [description, code] of Object.entries({
    comments: "/// [`crate::b::B`]\n/* /* nested */ crate::b::B */",
    strings: 'const S: [&str; 2] = ["\\" crate::b::B", r#"" crate::b::B"#];',
    "test code": "#[cfg(test)] use crate::b::B; #[cfg(all(test, unix))] #[allow(unused)] mod tests { use crate::b::B; }",
    "a bare re-export": "pub use crate::b::B; pub(crate) use crate::b::run;",
    "a method or another crate's item of the same name": "use crate::b::*; use other::B; fn f(x: B) { x.run() }",
  })) {
    test(`ignores ${description}`, () => assert.deepEqual(listCyclesWithCode(code), []));
  }

  test("finds a cycle between a parent and its child in a member crate, unless the parent only re-exports", () => {
    const listCyclesWithParent = (code) =>
      listCycles({
        "crates/x/src/lib.rs": `mod child; ${code}`,
        "crates/x/src/child.rs": "use super::Shared; pub fn run(_: Shared) {}",
      });
    assert.deepEqual(listCyclesWithParent("struct Shared; fn f() { child::run(Shared) }"), ["crates/x/src/child.rs crates/x/src/lib.rs"]);
    assert.deepEqual(listCyclesWithParent("struct Shared; pub use child::run;"), []);
  });

  test("finds a cycle between directories whose files form none", () => {
    const files = {
      "src/lib.rs": "mod x; mod y;",
      "src/x/mod.rs": "mod low; use crate::y::low::Y;",
      "src/x/low.rs": "pub struct X;",
      "src/y/mod.rs": "mod low; use crate::x::low::X;",
      "src/y/low.rs": "pub struct Y;",
    };
    assert.deepEqual(listCycles(files), ["src/x/ src/y/"]);
  });

  test("finds a cycle of JavaScript modules, and ignores imports in comments and strings", () => {
    const files = {
      "lib/a.js": 'import { b } from "./b.js"; import "./leaf.js";',
      "lib/b.js": 'export * from "./c.js";',
      "lib/c.js": 'await import("../lib/a.js");',
      "lib/leaf.js": '/** @type {import("./a.js").A} */ const text = `import "./a.js"`;',
    };
    assert.deepEqual(listCycles(files), ["lib/a.js lib/b.js lib/c.js"]);
  });
});

describe("the boundary check", () => {
  const VALID_TREE = {
    "src/lib.rs": "mod cli; mod feature; mod node;",
    "src/cli.rs": "use crate::feature::Feature; pub fn run() {}",
    "src/feature.rs": "pub struct Feature;",
    "src/node.rs": "use napi_derive::napi; #[napi] pub fn run() { crate::cli::run() }",
    "crates/aegis-common/src/lib.rs": `
      pub fn save() { replace() }
      fn replace() { std::fs::rename(a, b) }
      pub fn read() { File::open(a) }
      impl<T> Lock<T> { pub fn open() { OpenOptions::new() } }`,
    "crates/aegis-log/src/lib.rs": 'fn f() { aegis_common::read(); File::open("PrivateKey"); output.write(bytes) }',
  };
  const listViolations = (files) => findBoundaryViolations(readWorkspace(writeTree({ ...VALID_TREE, ...files })));

  test("accepts a valid tree", () => assert.deepEqual(listViolations({}), []));

  for (const [file, code, expectedRule] of [
    ["crates/aegis-log/src/lib.rs", "use ed25519_dalek::SigningKey;", /private key/],
    ["crates/aegis-log/src/lib.rs", "fn f() { File::create(a) }", /write files/],
    ["crates/aegis-log/src/lib.rs", "use std::fs::{read, write};", /write files/],
    ["crates/aegis-log/src/lib.rs", "fn f() { aegis_common::save() }", /write files/],
    ["crates/aegis-log/src/lib.rs", "fn f() { Lock::open() }", /write files/],
    ["src/feature.rs", "#[napi(object)] pub struct Feature;", /napi/],
    ["src/feature.rs", "fn f() { crate::cli::run() }", /must not import/],
    ["src/feature.rs", "pub use crate::node::run;", /must not import/],
  ]) {
    test(`rejects \`${code}\` in ${file}`, () => assert.match(listViolations({ [file]: code }).join("\n"), expectedRule));
  }
});
