import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { BINARY } from "./checkout.js";

const builtBinary = fs.readFileSync(path.join(ROOT, BINARY));

/** Copies the loader and `binary` to the directory `name`, as the host does, and imports the copy. */
function importLoaderCopy(sandbox, name, binary) {
  sandbox.writeFile(`${name}/package.json`, '{ "type": "module" }');
  if (binary) sandbox.writeFile(`${name}/${BINARY}`, binary);
  return import(pathToFileURL(sandbox.writeFile(`${name}/lib/addon.js`, fs.readFileSync(path.join(ROOT, "lib/addon.js")))));
}

test("copies of one build share one addon, which outlives the first copy's directory", async () => {
  const sandbox = createSandbox();
  const firstAddon = (await importLoaderCopy(sandbox, "first", builtBinary)).getAddon();
  fs.rmSync(sandbox.resolvePath("first"), { recursive: true });
  assert.equal((await importLoaderCopy(sandbox, "second", builtBinary)).getAddon(), firstAddon);
  assert.equal(typeof firstAddon.runCli, "function");
});

test("an upgraded build is loaded, even one of the same size", { skip: process.platform !== "linux" }, async () => {
  const sandbox = createSandbox();
  const buildIdOffset = builtBinary.indexOf(Buffer.from("\x03\0\0\0GNU\0", "latin1"));
  assert.ok(buildIdOffset > 0, "the binary has a build id");
  const upgradedBinary = Buffer.from(builtBinary);
  upgradedBinary[buildIdOffset + 8] ^= 1;

  const oldAddon = (await importLoaderCopy(sandbox, "before", builtBinary)).getAddon();
  const newAddon = (await importLoaderCopy(sandbox, "after", upgradedBinary)).getAddon();
  assert.notEqual(newAddon.runCli, oldAddon.runCli);
});

test("without a binary, the error gives the build command for the real install directory", async () => {
  const loader = await importLoaderCopy(createSandbox(), "capture");
  const expected = { code: "AEGIS_NO_BINARY", message: /no binary for .* npm run build --prefix '\/opt\/Jo'\\''s plugins'$/ };
  assert.throws(() => loader.requireBinary("/opt/Jo's plugins"), expected);
  assert.throws(() => loader.getAddon(), expected);
});

test("a binary that this system cannot load fails only on first use, with the cause and the command", async () => {
  const loader = await importLoaderCopy(createSandbox(), "foreign", "not a library");
  loader.requireBinary();
  assert.throws(() => loader.getAddon(), /cannot load its binary for .*\(.+\).*npm run build/s);
});
