// A real OpenClaw with the plugin installed and a scripted model, in a temporary home directory. To run one test file:
//
//   scripts/build.sh --debug && scripts/with-host.sh node --test __test__/gateway/signer.test.js
//
// AEGIS_TEST_KEEP=1 keeps the home directory. A gateway start takes many seconds, so share one among a file's tests:
//
//   let host;
//   before(async () => { host = await createHost({ install: "unpack", settings: { recordStarts: false } }); await host.start(); });
//   after(() => host?.close());
//   test("...", async () => {
//     const { text, requests } = await host.runTurn([callTool("exec", { command: "echo hi" }), { text: "Done." }]);
//     assert.equal(host.runAegis(["verify"]).status, 0);
//   });
//
// A host has every property of a sandbox (sandbox.js); model.js describes the steps of a turn.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import fs from "node:fs";
import net from "node:net";
import path from "node:path";
import { listenOnLoopback } from "./loopback.js";
import { startModel } from "./model.js";
import { connectRpc } from "./rpc.js";
import { waitUntil, captureOutput, ROOT, createSandbox } from "./sandbox.js";

export { callSearchedTool, callTool, getMessageText } from "./model.js";
export { waitUntil } from "./sandbox.js";

const BASE_CONFIG = JSON.parse(fs.readFileSync(new URL("openclaw.json", import.meta.url), "utf8"));
const STEP_TIMEOUT_MS = 300_000;

/**
 * @param {object} [options]
 * @param {string[] | "unpack" | false} [options.install] the source arguments of `openclaw plugins install`; by default, the
 *   `npm pack` tarball. "unpack" extracts that tarball to the same directory without the command, which saves many seconds
 * @param {object} [options.config] merged into openclaw.json
 * @param {object} [options.settings] the plugin's configuration
 * @param {object} [options.env] added to the host's environment, which inherits nothing but PATH
 * @param {boolean} [options.bundledPlugins] loads the host's bundled plugins, which channels such as Telegram need
 */
export async function createHost({ install, config = {}, settings, env, bundledPlugins = false } = {}) {
  if (!process.env.AEGIS_TEST_HOST) throw new Error("start this through scripts/with-host.sh");
  const sandbox = createSandbox();
  const model = await startModel();
  const port = await findFreePort();
  const { token } = BASE_CONFIG.gateway.auth;
  const configFile = path.join(sandbox.state, "openclaw.json");
  const hostEnv = { ...buildHostEnvironment(sandbox, bundledPlugins), ...env };
  let gateway;
  let previousOutput = "";

  const launchSandboxedOpenclaw = (args) => launchOpenclaw(args, { cwd: sandbox.home, env: hostEnv });

  const host = {
    ...sandbox,
    model,
    token,
    url: `http://127.0.0.1:${port}`,
    workspace: path.join(sandbox.state, "workspace"),
    /** While the gateway runs: its first RPC client (rpc.js). */
    rpc: undefined,
    /** Connects another RPC client, such as an approver: `connect({ caps: ["approvals"] })`. */
    connect: (options) => connectRpc({ port, token, ...options }),
    /** Runs `openclaw ...` and resolves to `{ status, stdout, stderr }`. */
    runOpenclaw: (args) => launchOpenclaw(args, { cwd: sandbox.home, env: hostEnv, timeout: STEP_TIMEOUT_MS }).done,
    /** The gateway's stdout and stderr, across restarts. */
    getHostLog: () => previousOutput + (gateway ? gateway.output.stdout + gateway.output.stderr : ""),

    async installPlugin(...source) {
      return assertExitSuccess("openclaw plugins install", await host.runOpenclaw(["plugins", "install", ...source, "--force", "--accept-capabilities"]));
    },

    /** Merges into openclaw.json. A running gateway reloads it asynchronously. */
    patchConfig(patch) {
      const mergedConfig = mergeConfig(JSON.parse(sandbox.readFile(configFile)), patch);
      fs.renameSync(sandbox.writeFile(`${configFile}.new`, JSON.stringify(mergedConfig, null, 2), { mode: 0o600 }), configFile);
    },

    /** Merges `settings` into the plugin's configuration in openclaw.json. */
    patchSettings: (settings) => host.patchConfig({ plugins: { entries: { "aegis-signer": { config: settings } } } }),

    /** Enables the plugin in `directory`, whose base name is its id, without installing it. Replaces an earlier one. */
    loadPlugin: (directory) => host.patchConfig({ plugins: { load: { paths: [directory] }, entries: { [path.basename(directory)]: { enabled: true } } } }),

    /** How many times the gateway has reloaded openclaw.json. */
    countReloads: () => host.getHostLog().split("config hot reload applied").length - 1,

    async start() {
      gateway = launchSandboxedOpenclaw(["gateway", "run"]);
      const isReady = () => {
        if (gateway.exitCode !== null || gateway.signalCode) throw new Error(`the gateway exited before it was ready:\n${host.getHostLog()}`);
        return fetch(`${host.url}/readyz`).then(
          (response) => response.ok,
          () => false,
        );
      };
      await waitUntil("the gateway", isReady, { timeoutMs: STEP_TIMEOUT_MS, intervalMs: 250 });
      host.rpc = await host.connect();
    },

    /** Resolves to the gateway's `{ status, signal }`. The host first waits up to 5 minutes for background commands. */
    async stop(signal = "SIGTERM") {
      if (!gateway) return undefined;
      host.rpc?.close();
      gateway.kill(signal);
      const result = await gateway.done;
      previousOutput = host.getHostLog();
      gateway = host.rpc = undefined;
      return result;
    },

    async restart() {
      await host.stop();
      await host.start();
    },

    /**
     * Runs one turn, in a new session unless `session` names one. If `steps` is a string, such as a slash command, it is
     * sent verbatim. `requests` are the request bodies that the model received.
     */
    async runTurn(steps, { client = host.rpc, ...options } = {}) {
      const { sessionKey, message, requests } = prepareTurn(model, steps, options);
      const runId = randomUUID();
      await client.call("chat.send", { sessionKey, message, idempotencyKey: runId });
      const finalEvent = await client.waitForEvent("chat", (chat) => chat.runId === runId && /^(final|error|aborted)$/.test(chat.state));
      if (finalEvent.state !== "final") throw new Error(`the turn ended in state ${finalEvent.state}: ${finalEvent.errorMessage}`);
      return { runId, sessionKey, requests, text: (finalEvent.message?.content ?? []).map((part) => part.text ?? "").join("") };
    },

    /** Like `runTurn`, through `openclaw agent --local`, which refuses to run while a gateway is running. */
    async runLocalTurn(steps, options) {
      const { sessionKey, message, requests } = prepareTurn(model, steps, options);
      const result = await host.runOpenclaw(["agent", "--local", "--session-key", sessionKey, "--message", message]);
      return { ...assertExitSuccess("agent --local", result), sessionKey, requests };
    },

    /** The stored messages of the session `sessionKey`. */
    getTranscript: (sessionKey) => host.rpc.call("sessions.get", { key: sessionKey, limit: 1000 }),

    async close() {
      await host.stop("SIGKILL");
      model.close();
    },
  };

  sandbox.writeFile(configFile, JSON.stringify(BASE_CONFIG));
  host.patchConfig({
    gateway: { port },
    models: { providers: { mock: { baseUrl: model.url } } },
    logging: { file: sandbox.resolvePath("host.log") },
  });
  if (install === "unpack") unpackPlugin(host);
  else if (install !== false) await host.installPlugin(...(install ?? [packCheckout(sandbox.home)]));
  if (settings) host.patchSettings(settings);
  host.patchConfig(config);
  return host;
}

/** Packs the checkout, with its current build, into `directory`, and returns the path of the tarball. */
export function packCheckout(directory) {
  const args = ["pack", "--ignore-scripts", "--silent", "--pack-destination", directory];
  const env = { ...process.env, AEGIS_PREBUILT: "1" };
  return path.join(directory, execFileSync("npm", args, { cwd: ROOT, env, encoding: "utf8" }).trim().split("\n").at(-1));
}

function unpackPlugin(host) {
  const pluginDirectory = path.join(host.state, "extensions/aegis-signer");
  fs.mkdirSync(pluginDirectory, { recursive: true });
  execFileSync("tar", ["-xzf", packCheckout(host.home), "-C", pluginDirectory, "--strip-components=1", "--no-same-owner"]);
  host.patchConfig({ plugins: { entries: { "aegis-signer": { enabled: true } } } });
}

function prepareTurn(model, steps, { agent = "main", session = randomUUID(), message = "" } = {}) {
  const sessionKey = `agent:${agent}:${session}`;
  if (typeof steps === "string") return { sessionKey, message: steps, requests: [] };
  const { marker, requests } = model.addScript(steps);
  return { sessionKey, message: `${message} ${marker}`.trim(), requests };
}

function buildHostEnvironment(sandbox, bundledPlugins) {
  fs.mkdirSync(sandbox.resolvePath("tmp"));
  return {
    PATH: process.env.PATH,
    HOME: sandbox.home,
    TMPDIR: sandbox.resolvePath("tmp"),
    OPENCLAW_STATE_DIR: sandbox.state,
    NO_COLOR: "1",
    // Together with openclaw.json, these disable the host's outbound requests.
    OPENCLAW_DISABLE_BONJOUR: "1",
    OPENCLAW_NO_AUTO_UPDATE: "1",
    DO_NOT_TRACK: "1",
    npm_config_offline: "true",
    // These only reduce startup time.
    NODE_COMPILE_CACHE: path.join(process.env.AEGIS_TEST_HOST, "compile-cache"),
    OPENCLAW_NO_RESPAWN: "1",
    ...(!bundledPlugins && { OPENCLAW_DISABLE_BUNDLED_PLUGINS: "1" }),
  };
}

const runningChildren = new Set();
process.on("exit", () => runningChildren.forEach(killProcessGroup));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

/** Each child leads a process group, so that its descendants are killed with it. */
function launchOpenclaw(args, options) {
  const child = captureOutput(spawn("openclaw", args, { ...options, stdio: ["ignore", "pipe", "pipe"], detached: true }));
  runningChildren.add(child);
  return child.once("exit", () => killProcessGroup(child));
}

function killProcessGroup(child) {
  runningChildren.delete(child);
  try {
    process.kill(-child.pid, "SIGKILL");
  } catch {
    // The process group has already exited.
  }
}

function assertExitSuccess(description, result) {
  if (result.status === 0) return result;
  throw new Error(`${description} exited with ${result.status ?? result.signal}:\n${result.stdout}${result.stderr}`);
}

async function findFreePort() {
  const server = net.createServer();
  const port = await listenOnLoopback(server);
  await once(server.close(), "close");
  return port;
}

function mergeConfig(base, patch) {
  const isObject = (value) => value?.constructor === Object;
  if (!isObject(base) || !isObject(patch)) return patch;
  return { ...base, ...Object.fromEntries(Object.entries(patch).map(([key, value]) => [key, mergeConfig(base[key], value)])) };
}
