// External programs, and the packages of scripts/tools/package.json, which are installed outside the checkout:
//
//   test("...", requireTool("flock", canRunProgram("flock", ["--version"])), () => { ... });
//   const { chromium } = await importTool("playwright-core");
import { execFileSync, spawnSync } from "node:child_process";
import path from "node:path";
import { pathToFileURL } from "node:url";
import { ROOT } from "./sandbox.js";

let toolsDirectory;

export async function importTool(name) {
  toolsDirectory ??= execFileSync("sh", [path.join(ROOT, "scripts/tools.sh")], { encoding: "utf8" }).trim();
  return (await import(pathToFileURL(path.join(toolsDirectory, "import.js")))).default(name);
}

/** Whether `program` with `args` exits with status 0. */
export const canRunProgram = (program, args) => spawnSync(program, args, { stdio: "ignore" }).status === 0;

/**
 * The `node:test` options for a test that needs the external tool `name`. If `isAvailable` is false, the test is skipped,
 * or fails when the environment variable CI is set. Pass the whole object to `test`: the failure is an aborted `signal`.
 */
export function requireTool(name, isAvailable) {
  if (isAvailable) return {};
  const message = `${name} is not available`;
  return process.env.CI ? { signal: AbortSignal.abort(new Error(`${message}, and CI requires it`)) } : { skip: message };
}

/** Like `requireTool`, for a tool that exists only on Linux. On other platforms the test is skipped, in CI too. */
export const requireLinuxTool = (name, isAvailable) =>
  process.platform === "linux" ? requireTool(name, isAvailable) : { skip: `${name} requires Linux` };
