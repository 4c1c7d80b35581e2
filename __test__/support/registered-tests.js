// Usage: node registered-tests.js FILE...
// Imports each test file with `node:test` replaced by a recorder, so that no test or hook runs, and prints
// `{ [file]: [{ title, isSkipped }] }` as JSON.
import fs from "node:fs";
import { register } from "node:module";
import { pathToFileURL } from "node:url";

const toDataUrl = (source) => `data:text/javascript,${encodeURIComponent(source)}`;

const REPLACEMENTS = {
  "node:test": toDataUrl(`
    const isSkipped = (options) => Boolean(options?.skip || options?.todo);
    const recordTest = (title, options) => globalThis.registeredTests.push({ title, isSkipped: isSkipped(options) });
    const recordSkippedTest = (title) => recordTest(title, { skip: true });
    export const test = Object.assign(recordTest, { skip: recordSkippedTest, todo: recordSkippedTest });
    // As in node:test, a skipped suite registers none of its tests.
    export const describe = (_title, ...args) => isSkipped(args[0]) || args.at(-1)();
    export const before = () => {}, after = before, beforeEach = before, afterEach = before;`),
  // The gateway tests run on a later Node, which has this module.
  "node:sqlite": toDataUrl("export class DatabaseSync {}"),
};
register(
  toDataUrl(`const replacements = ${JSON.stringify(REPLACEMENTS)};
    export const resolve = (specifier, context, nextResolve) => nextResolve(replacements[specifier] ?? specifier, context);`),
);

const testsByFile = {};
for (const file of process.argv.slice(2)) {
  testsByFile[file] = globalThis.registeredTests = [];
  await import(pathToFileURL(file));
}
fs.writeFileSync(1, JSON.stringify(testsByFile));
process.exit(0);
