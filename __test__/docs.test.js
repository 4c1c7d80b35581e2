// The manual's links resolve, and the tests that the threat model cites are registered and not skipped.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { ROOT } from "./support/sandbox.js";

const readFile = (file) => fs.readFileSync(path.resolve(ROOT, file), "utf8");
const listHeadingAnchors = (file) => readFile(file).match(/^#+ .*/gm).map((line) => line.toLowerCase().replace(/^#+ |[^\w -]/g, "").replaceAll(" ", "-"));

test("every link in the manual resolves", () => {
  const pages = fs.readdirSync(path.join(ROOT, "docs")).filter((name) => name.endsWith(".md")).map((name) => `docs/${name}`);
  const brokenLinks = [];
  for (const file of ["README.md", "ARCHITECTURE.md", ...pages]) {
    for (const [, target, anchor] of readFile(file).matchAll(/\]\((?!https:)([^)#]*)#?([^)]*)\)/g)) {
      const targetPath = path.join(ROOT, target ? path.join(path.dirname(file), target) : file);
      if (!fs.existsSync(targetPath) || (anchor && !listHeadingAnchors(targetPath).includes(anchor))) brokenLinks.push(`${file}: ${target}#${anchor}`);
    }
  }
  assert.deepEqual(brokenLinks, []);
});

/** The tests that `files` register in CI with no AEGIS_TEST_* variable set, so an opt-in test counts as skipped. */
function listRegisteredTests(files) {
  const inheritedEnv = Object.entries(process.env).filter(([name]) => !/^(AEGIS|NODE)_TEST_/.test(name));
  const options = { cwd: ROOT, env: { ...Object.fromEntries(inheritedEnv), CI: "1" }, encoding: "utf8" };
  return JSON.parse(execFileSync(process.execPath, ["__test__/support/registered-tests.js", ...files], options));
}

test("every row of the threat model cites a test that is registered and not skipped", () => {
  const rows = readFile("docs/threat-model.md").split("\n").filter((line) => line.startsWith("| ") && !line.endsWith("| Test |"));
  const citations = rows.map((row) => {
    const [, name, titlePrefix] = row.match(/\| `([\w/-]+)`: ([^|]+) \|$/) ?? assert.fail(`the row cites no test: ${row}`);
    return { file: `__test__/${name}.test.js`, titlePrefix };
  });
  assert.ok(citations.length > 0);
  const testsByFile = listRegisteredTests(new Set(citations.map(({ file }) => file)));
  // Some tests require Linux on x64, and are skipped elsewhere.
  const supportsEveryTest = process.platform === "linux" && process.arch === "x64";
  const problems = citations.flatMap(({ file, titlePrefix }) => {
    const citedTests = testsByFile[file].filter(({ title }) => title.startsWith(titlePrefix) && !/^\w/.test(title.slice(titlePrefix.length)));
    if (citedTests.length === 0) return `${file}: no title starts with "${titlePrefix}"`;
    return citedTests.filter(({ isSkipped }) => isSkipped && supportsEveryTest).map(({ title }) => `${file}: "${title}" is skipped`);
  });
  assert.deepEqual(problems, []);
});
