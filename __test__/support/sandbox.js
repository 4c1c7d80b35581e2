// A temporary home and state directory, for tests that need no gateway.
//
//   const sandbox = createSandbox();
//   sandbox.writeFile(".openclaw/workspace/SOUL.md", "Be kind.\n");
//   const { status, stdout, stderr } = sandbox.runAegis(["guard", "init"]);
import { spawn, spawnSync } from "node:child_process";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export const ROOT = path.resolve(fileURLToPath(import.meta.url), "../../..");
export const AEGIS = path.join(ROOT, "bin/aegis.js");

let parentDirectory, baselineKiB;

/**
 * Creates the parent directory of this process's sandboxes. Another process removes it after this one exits, because
 * until then a log writer may be saving a checkpoint there. AEGIS_TEST_KEEP=1 keeps it.
 */
function createParentDirectory() {
  const directory = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "aegis-")));
  if (process.env.AEGIS_TEST_KEEP) {
    console.error(`keeping ${directory}`);
  } else {
    const cleanupProcess = spawn("sh", ["-c", 'read -r _; rm -rf "$0"', directory], { stdio: ["pipe", "ignore", "ignore"], detached: true });
    for (const handle of [cleanupProcess, cleanupProcess.stdin]) handle.unref();
  }
  return directory;
}

export function createSandbox() {
  const home = fs.mkdtempSync(path.join((parentDirectory ??= createParentDirectory()), "home-"));
  const state = path.join(home, ".openclaw");
  fs.mkdirSync(state, { mode: 0o700 });

  const inheritedEnv = Object.entries(process.env).filter(([name]) => !/^(OPENCLAW_|XDG_|NODE_TEST_|FORCE_COLOR)/.test(name));
  const env = { ...Object.fromEntries(inheritedEnv), HOME: home, USERPROFILE: home, OPENCLAW_STATE_DIR: state };
  // Parsing NODE_EXTRA_CA_CERTS can triple Node's startup time, and no program in a sandbox makes a TLS connection.
  const applySpawnDefaults = (options) => ({ cwd: home, ...options, env: { ...env, NODE_EXTRA_CA_CERTS: undefined, ...options?.env } });
  const resolvePath = (...parts) => path.resolve(home, ...parts);

  function writeFile(file, content, options) {
    fs.mkdirSync(path.dirname(resolvePath(file)), { recursive: true });
    fs.writeFileSync(resolvePath(file), content, options);
    return resolvePath(file);
  }

  /** Runs `program` until it exits. `options` are those of `spawnSync`; `options.env` extends the sandbox's environment. */
  function runProgram(program, args = [], options) {
    const { status, signal, stdout, stderr, error } = spawnSync(program, args, {
      encoding: "utf8",
      maxBuffer: 1 << 30,
      timeout: 300_000,
      ...applySpawnDefaults(options),
    });
    if (error && error.code !== "EPIPE") throw error;
    return { status, signal, stdout, stderr };
  }

  return {
    home,
    state,
    env,
    log: path.join(state, "audit-log.jsonl"),
    publicKey: path.join(state, "aegis/public.key"),
    /** Relative paths, here and below, are resolved against `home`. */
    resolvePath,
    readFile: (file) => fs.readFileSync(resolvePath(file), "utf8"),
    writeFile,
    /** Replaces openclaw.json with `hostConfig` plus `settings` as the plugin's configuration. */
    writeSettings(settings, hostConfig = {}) {
      const entries = { ...hostConfig.plugins?.entries };
      entries["aegis-signer"] = { ...entries["aegis-signer"], config: settings };
      return writeFile(path.join(state, "openclaw.json"), JSON.stringify({ ...hostConfig, plugins: { ...hostConfig.plugins, entries } }));
    },
    /** The parsed lines of the log. */
    readEntries: (file = path.join(state, "audit-log.jsonl")) => (fs.existsSync(resolvePath(file)) ? readJsonLines(resolvePath(file)) : []),
    runProgram,
    runAegis: (args, options) => runProgram(process.execPath, [AEGIS, ...args], options),
    /** Runs Node with `args`, limited to `seconds` of CPU time and to `memoryLimitMiB` more data memory than an idle Node process. */
    runWithLimits(args, { memoryLimitMiB = 208, seconds = 20, ...options } = {}) {
      baselineKiB ??= Number(runProgram(process.execPath, ["-p", String.raw`/VmData:\s*(\d+)/.exec(fs.readFileSync("/proc/self/status"))[1]`]).stdout);
      const ulimitCommand = `ulimit -d ${baselineKiB + (memoryLimitMiB << 10)} && ulimit -t ${seconds} && RAYON_NUM_THREADS=2 exec "$@"`;
      return runProgram("sh", ["-c", ulimitCommand, "sh", process.execPath, ...args], options);
    },
    /** Starts `program` without blocking the event loop; see `captureOutput`. */
    spawnProgram: (program, args, options) => captureOutput(spawn(program, args, applySpawnDefaults(options))),
  };
}

/** Adds `child.output`, which grows as the child writes, and `child.done`, a promise of what `runProgram` would return. */
export function captureOutput(child) {
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) child[name]?.setEncoding("utf8").on("data", (text) => (output[name] += text));
  const done = new Promise((resolve, reject) => {
    child.on("error", reject).on("close", (status, signal) => resolve({ status, signal, ...output }));
  });
  return Object.assign(child, { output, done });
}

/** Calls `predicate` every `intervalMs` until it returns a truthy value, and returns that value. Throws after `timeoutMs`. */
export async function waitUntil(description, predicate, { timeoutMs = 120_000, intervalMs = 25 } = {}) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const value = await predicate();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`timed out after ${timeoutMs} ms waiting for ${description}`);
    await sleep(intervalMs);
  }
}

/** Omits a last line with no newline, which is still being written. */
function readJsonLines(file) {
  return fs
    .readFileSync(file, "utf8")
    .split("\n")
    .slice(0, -1)
    .map((line) => JSON.parse(line));
}
