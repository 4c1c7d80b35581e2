// Runs a program repeatedly under strace. In each run, one file system call fails or the process is killed at that call.
// By default, faults are injected only into mutating syscalls. AEGIS_TEST_FAULTS=all makes the others fail too.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { createSandbox } from "./sandbox.js";
import { canRunProgram, requireLinuxTool, requireTool } from "./tools.js";

export const needsStrace = requireLinuxTool("strace", canRunProgram("strace", ["-o", "/dev/null", "true"]));
export const needsFaketime = requireTool("faketime", canRunProgram("faketime", ["now", "true"]));

const MUTATING_SYSCALL = /^(p?write|rename|link|symlink|unlink|mkdir|rmdir|f(data)?sync|ftruncate|f?chmod)|O_CREAT/;

/**
 * Each run starts from the current contents of `sandbox.home`. `checkResult` receives the run's result, in which `fault`
 * describes the injection. `syscallPattern` selects syscalls by their line in the trace, and `shouldFailReads` includes non-mutating ones.
 * The other options are those of `sandbox.runProgram`.
 * Only the main thread is traced, so the program must do its I/O there, as the `aegis` commands do.
 */
export async function forEachInjectedFault(t, sandbox, args, { syscallPattern = /./, shouldFailReads = process.env.AEGIS_TEST_FAULTS === "all", ...options } = {}, checkResult) {
  const scratchSandbox = createSandbox();
  const [traceFile, homeBackup] = [scratchSandbox.resolvePath("trace"), scratchSandbox.resolvePath("home")];
  const copyTree = (source, destination) => assert.equal(spawnSync("cp", ["-a", source, destination]).status, 0);
  copyTree(sandbox.home, homeBackup);
  function runUnderStrace(...flags) {
    fs.rmSync(sandbox.home, { recursive: true });
    copyTree(homeBackup, sandbox.home);
    return sandbox.runProgram("strace", ["-o", traceFile, ...flags, process.execPath, ...args], options);
  }

  runUnderStrace("-y", "-s", "0", "-e", "trace=%file,%desc");
  const [syscallCounts, faults] = [{}, []];
  for (const line of scratchSandbox.readFile(traceFile).split("\n")) {
    const [syscall] = line.split("(");
    syscallCounts[syscall] = (syscallCounts[syscall] ?? 0) + 1;
    if (!line.includes(sandbox.home) || !syscallPattern.test(line) || /^(close|execve|getcwd|fcntl)$/.test(syscall)) continue;
    const injections = MUTATING_SYSCALL.test(line) ? ["signal=KILL", "error=ENOSPC"] : shouldFailReads ? ["error=EIO"] : [];
    faults.push(...injections.map((injection) => ({ syscall, injection, occurrence: syscallCounts[syscall], line })));
  }

  let injectedCount = 0;
  for (const { syscall, injection, occurrence, line } of faults) {
    const result = runUnderStrace("-e", `trace=${syscall}`, "-e", `inject=${syscall}:${injection}:when=${occurrence}`);
    injectedCount += Number(/INJECTED|killed by SIGKILL/.test(scratchSandbox.readFile(traceFile)));
    assert.doesNotMatch(result.stderr, /panicked|internal error/);
    await checkResult({ ...result, fault: `${injection} at ${line}\n${result.stdout}${result.stderr}` });
  }
  t.diagnostic(`${injectedCount} faults`);
  assert.ok(injectedCount >= 6, `only ${injectedCount} faults were injected`);
}
