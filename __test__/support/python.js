// Third-party implementations from PyPI, installed once in the cache.
import { spawnSync } from "node:child_process";
import path from "node:path";
import { ROOT } from "./sandbox.js";
import { requireTool } from "./tools.js";

/** `resolveProgram(name)` is the path of one of the package's programs, and `testOptions` are the options of a test that uses it. */
export function installPythonPackage(requirement) {
  const binDirectory = spawnSync("sh", [path.join(ROOT, "scripts/python.sh"), requirement], { encoding: "utf8" }).stdout?.trim();
  return {
    resolveProgram: (name) => (binDirectory ? path.join(binDirectory, name) : undefined),
    testOptions: requireTool(`Python 3.12 or later with ${requirement}`, Boolean(binDirectory)),
  };
}
