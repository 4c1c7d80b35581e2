// Each way of installing into a real OpenClaw.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { callTool, createHost, packCheckout } from "../support/gateway.js";
import { ROOT, createSandbox } from "../support/sandbox.js";
import { BINARY, BUILD_TIMEOUT_MS, createBuildEnv, createCheckout } from "./checkout.js";

async function createTestHost(t, install) {
  const host = await createHost({ install });
  t.after(() => host.close());
  return host;
}

async function assertSignsCalls(host) {
  await host.runLocalTurn([callTool("exec", { command: "echo hi" })]);
  const calls = host.readEntries().filter(({ tool }) => tool === "exec");
  assert.deepEqual(calls.map(({ kind }) => kind), ["start", "tool", "stored"]);
  assert.match(host.runAegis(["verify"]).stdout, /^OK: \d+ entries verified/);
}

/** Returns the findings of the host's scan of plugin and skill code. */
async function getCodeFindings(host) {
  const { stdout } = await host.runOpenclaw(["security", "audit", "--deep", "--json"]);
  return JSON.parse(stdout).findings.filter(({ checkId }) => checkId.includes("code_safety"));
}

test("the tarball signs calls, and the host's deep audit finds nothing in it", async (t) => {
  const host = await createTestHost(t);
  await assertSignsCalls(host);
  assert.deepEqual(await getCodeFindings(host), []);

  // Positive control: the audit does scan this plugin's files.
  host.writeFile(".openclaw/extensions/aegis-signer/lib/injected.js", 'import { execSync } from "node:child_process";\nexecSync("true");\n');
  assert.match((await getCodeFindings(host))[0].detail, /injected\.js/);
});

test("a built checkout signs calls, and has audit findings only for files that are never packed", async (t) => {
  const sandbox = createSandbox();
  const checkout = createCheckout(sandbox.resolvePath("checkout"));
  for (const artifact of [BINARY, "vendor"]) fs.cpSync(path.join(ROOT, artifact), path.join(checkout, artifact), { recursive: true });
  const host = await createTestHost(t, [checkout]);
  await assertSignsCalls(host);

  const packedFiles = sandbox.runProgram("tar", ["-tzf", packCheckout(sandbox.home)]).stdout.split("\n");
  const details = (await getCodeFindings(host)).map(({ detail }) => detail).join("\n");
  const flaggedFiles = [...details.matchAll(/\((\S+):\d+\)/g)].map(([, file]) => `package/${file}`);
  assert.equal(flaggedFiles.length > 0, details !== "", details);
  assert.deepEqual(flaggedFiles.filter((file) => packedFiles.includes(file)), []);
});

test("after a git install the gateway logs an error, and the command in it builds the addon", async (t) => {
  const host = await createTestHost(t, [`git:file://${createCheckout(createSandbox().resolvePath("repository"))}`]);
  await host.start();
  const [command, directory] = /npm run build --prefix '([^']+)'/.exec(host.getHostLog()) ?? assert.fail(host.getHostLog());
  await host.stop();
  assert.doesNotMatch(directory, /plugin-captures/);

  const buildResult = host.runProgram("sh", ["-c", command], { env: createBuildEnv(host), timeout: BUILD_TIMEOUT_MS });
  assert.equal(buildResult.status, 0, buildResult.stderr);
  for (const name of ["target", "node_modules/typescript"]) assert.ok(!fs.existsSync(path.join(directory, name)), name);
  await assertSignsCalls(host);
});
