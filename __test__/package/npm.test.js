// The package as other Node programs install it.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { before, test } from "node:test";
import { packCheckout } from "../support/gateway.js";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { BINARY, BUILD_TIMEOUT_MS, createBuildEnv, createCheckout, createNpmEnv, listSourceFiles } from "./checkout.js";

const PACKAGE_DIRECTORY = "node_modules/openclaw-aegis-signer";
const sharedSandbox = createSandbox();
let tarball;

before(() => {
  tarball = packCheckout(sharedSandbox.home);
});

function runPassingProgram(sandbox, program, args, options) {
  const { status, stdout, stderr } = sandbox.runProgram(program, args, options);
  assert.equal(status, 0, `${program} ${args.join(" ")}:\n${stdout}${stderr}`);
  return stdout;
}

function installWithNpm(sandbox, source, env = createNpmEnv(sandbox)) {
  sandbox.writeFile("package.json", '{ "private": true, "type": "module" }');
  runPassingProgram(sandbox, "npm", ["install", "--no-audit", "--no-fund", source], { env, timeout: BUILD_TIMEOUT_MS });
}

function assertPackageWorks(sandbox) {
  const aegisCommand = sandbox.resolvePath("node_modules/.bin/aegis");
  const program = `
    import plugin, { openLog } from "openclaw-aegis-signer";
    openLog().append({ agent: "main", tool: "exec", args: {}, result: "hi" });
    console.log(plugin.id);`;
  assert.equal(runPassingProgram(sandbox, "node", [sandbox.writeFile("use.js", program)]), "aegis-signer\n");
  assert.match(runPassingProgram(sandbox, aegisCommand, ["verify"]), /^OK: 1 entr/);
  assert.match(runPassingProgram(sandbox, "node", [`${PACKAGE_DIRECTORY}/verify.js`, sandbox.publicKey, sandbox.log]), /^OK: 1 entr/);

  const params = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "0" } };
  const input = `${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params })}\n`;
  assert.ok(JSON.parse(runPassingProgram(sandbox, aegisCommand, ["mcp"], { input })).result.capabilities.tools);
}

test("no binary is committed", () => {
  const executableMagic = /^(7f454c46|cffaedfe|cafebabe|4d5a9000)/;
  const readMagicNumber = (file) => fs.readFileSync(path.join(ROOT, file)).toString("hex", 0, 4);
  const files = listSourceFiles().filter((file) => fs.lstatSync(path.join(ROOT, file)).isFile());
  assert.deepEqual(files.filter((file) => executableMagic.test(readMagicNumber(file))), []);
});

test("the tarball needs no dependency or install script, and its code starts no process", () => {
  const sandbox = createSandbox();
  const files = runPassingProgram(sandbox, "tar", ["-tzf", tarball]).trim().split("\n");
  runPassingProgram(sandbox, "tar", ["-xzf", tarball]);

  for (const requiredFile of [BINARY, "index.d.ts", "LICENSE", "README.md", "verify/reference.js", "vendor/LICENSES.txt"]) {
    assert.ok(files.includes(`package/${requiredFile}`), `${requiredFile} is packed`);
  }
  assert.deepEqual(files.filter((file) => /^package\/(__test__|bench|node_modules|target)\//.test(file)), []);
  assert.deepEqual(files.filter((file) => /\.[cm]?js$/.test(file) && sandbox.readFile(file).includes("child_process")), []);

  const manifest = JSON.parse(sandbox.readFile("package/package.json"));
  assert.deepEqual(Object.keys(manifest).filter((key) => /dependencies$/i.test(key)), []);
  assert.deepEqual(Object.keys(manifest.scripts).filter((name) => name.endsWith("install")), []);
});

test("npm installs the tarball offline", () => {
  const sandbox = createSandbox();
  installWithNpm(sandbox, tarball);
  assertPackageWorks(sandbox);
});

test("on a platform that the tarball has no binary for, the command in the error builds one", () => {
  const sandbox = createSandbox();
  installWithNpm(sandbox, tarball);
  fs.rmSync(sandbox.resolvePath(PACKAGE_DIRECTORY, BINARY));

  const { status, stderr } = sandbox.runProgram(sandbox.resolvePath("node_modules/.bin/aegis"), ["status"]);
  assert.equal(status, 2);
  runPassingProgram(sandbox, "sh", ["-c", /npm run build .*/.exec(stderr)[0]], { env: createBuildEnv(sandbox), timeout: BUILD_TIMEOUT_MS });
  assertPackageWorks(sandbox);
});

test("npm builds the addon when it installs from git", () => {
  const sandbox = createSandbox();
  installWithNpm(sandbox, `git+file://${createCheckout(sharedSandbox.resolvePath("repository"))}`, createBuildEnv(sandbox));
  assertPackageWorks(sandbox);
});
