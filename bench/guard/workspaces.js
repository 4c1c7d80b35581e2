// Workspaces for the guard's benchmarks.
import { randomBytes } from "node:crypto";
import path from "node:path";
import { AEGIS, createSandbox } from "../../__test__/support/sandbox.js";
import { timeProcess } from "../measure.js";

/** The sizes of the default policy's files in a workspace that has been in use. */
export const TYPICAL_FILE_SIZES = { "AGENTS.md": 9000, "SOUL.md": 2000, "IDENTITY.md": 600, "USER.md": 600, "MEMORY.md": 14_000, "TOOLS.md": 900, "HEARTBEAT.md": 200 };

export const generateText = (bytes) => randomBytes(bytes / 2).toString("hex").replace(/(.{63})./g, "$1\n");
export const generateTypicalFiles = (scale = 1) => Object.entries(TYPICAL_FILE_SIZES).map(([name, bytes]) => [name, generateText(bytes * scale)]);

/** `files` are pairs of a name and a text. `targets` replaces the default policy. */
export function createWorkspace(files, targets) {
  const sandbox = createSandbox();
  const workspace = path.join(sandbox.state, "workspace");
  for (const [name, content] of files) sandbox.writeFile(path.join(workspace, name), content);
  const spawnOptions = { cwd: workspace, env: sandbox.env };
  const timeGuard = (args, allowedStatuses) => timeProcess(process.execPath, [AEGIS, "guard", ...args], { ...spawnOptions, allowedStatuses });
  if (targets) sandbox.writeFile(JSON.parse(timeGuard(["status"]).stdout).policyPath, JSON.stringify({ targets }));
  return { ...sandbox, workspace, spawnOptions, timeGuard };
}
