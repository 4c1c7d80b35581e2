// The guard beside `sha256sum -c` and AIDE. It takes minutes, because idle cost must be measured over whole rescan intervals.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { checkIntegrity } from "../index.js";
import { getAddon } from "../lib/addon.js";
import { openHandle } from "../lib/handle.js";
import { measureInterfaces } from "./guard/interfaces.js";
import { createWorkspace, generateText, generateTypicalFiles, TYPICAL_FILE_SIZES } from "./guard/workspaces.js";
import { fillLog } from "./log/events.js";
import { createInfoRow, createLimitRow, createSpeedupRow, printReport, runRounds, timeFunction, timeProcess } from "./measure.js";

const FILE_COUNT = 10_000;

/** Times a check that finds no drift, through each interface and with each peer. */
function measureCleanCheck(sandbox, extraBenchmarks) {
  sandbox.runProgram("sh", ["-c", "find . -type f -exec sha256sum {} + > ~/sums"], sandbox.spawnOptions);
  const aideArgs = ["--config", sandbox.writeFile("aide.conf", `database_in=file:${sandbox.resolvePath("db")}\ndatabase_out=file:${sandbox.resolvePath("db")}.new\n${sandbox.workspace} sha256\n`)];
  const hasAide = sandbox.runProgram("sh", ["-c", "command -v aide"]).status === 0;
  if (hasAide) {
    timeProcess("aide", [...aideArgs, "--init"]);
    fs.renameSync(sandbox.resolvePath("db.new"), sandbox.resolvePath("db"));
  }
  async function runLibraryCheck() {
    const { drift_detected } = await checkIntegrity({ workspace: sandbox.workspace, stateDir: sandbox.state });
    if (drift_detected) throw new Error("checkIntegrity returned drift_detected: true for an unchanged workspace");
  }
  return runRounds({
    library: () => timeFunction(runLibraryCheck, 3),
    command: () => sandbox.timeGuard(["check"]),
    sha256sum: () => timeProcess("sha256sum", ["--quiet", "-c", sandbox.resolvePath("sums")], sandbox.spawnOptions),
    ...(hasAide && { aide: () => timeProcess("aide", [...aideArgs, "--check"]) }),
    ...extraBenchmarks,
  });
}

/** Returns benchmarks for the lower bound of a re-hash: the system calls, SHA-256 and Node's startup. */
function createLowerBoundBenchmarks(sandbox) {
  const program = sandbox.resolvePath("floor");
  timeProcess("cc", ["-O2", "-o", program, fileURLToPath(new URL("guard/floor.c", import.meta.url))]);
  const directories = fs.readdirSync(path.join(sandbox.workspace, "docs")).map((name) => `docs/${name}`);
  const fileBatchBytes = Buffer.from(generateText(100 * 8192));
  return {
    readLowerBound: () => timeProcess(program, directories, sandbox.spawnOptions),
    hashLowerBound: () => timeFunction(() => Array.from({ length: FILE_COUNT / 100 }, () => createHash("sha256").update(fileBatchBytes).digest())),
    nodeStartup: () => timeProcess(process.execPath, ["-e", ""]),
  };
}

async function measureManyFiles() {
  const files = Array.from({ length: FILE_COUNT }, (_, index) => [`docs/${index % 100}/${index}.md`, generateText(8192)]);
  const sandbox = createWorkspace(files, [{ pattern: "docs/**/*.md", mode: "restore" }]);
  sandbox.runProgram("sync");
  const initUsage = sandbox.timeGuard(["init"]);
  const { library, command, sha256sum, aide, readLowerBound, hashLowerBound, nodeStartup } = await measureCleanCheck(sandbox, createLowerBoundBenchmarks(sandbox));
  const lowerBoundMs = readLowerBound.cpuMs + hashLowerBound.cpuMs;
  return [
    createLimitRow("First baseline of 10,000 files of 8 KB", initUsage.wallMs, 2000),
    createInfoRow("First baseline, CPU time", initUsage.cpuMs),
    createSpeedupRow("Re-hash 10,000 files: library, sha256sum -c (CPU)", library.cpuMs, sha256sum.cpuMs, 3),
    createSpeedupRow("Re-hash 10,000 files: library, sha256sum -c (wall)", library.wallMs, sha256sum.wallMs, 3),
    createSpeedupRow("Re-hash 10,000 files: process, sha256sum -c (CPU)", command.cpuMs, sha256sum.cpuMs, 2),
    createSpeedupRow("Re-hash 10,000 files: process, sha256sum -c (wall)", command.wallMs, sha256sum.wallMs, 2),
    createInfoRow("Floor: list, open, read, close and SHA-256 alone, sha256sum -c (CPU)", lowerBoundMs, sha256sum.cpuMs),
    createInfoRow("Floor: the same and Node's start, sha256sum -c (CPU)", lowerBoundMs + nodeStartup.cpuMs, sha256sum.cpuMs),
    createInfoRow("Re-hash 10,000 files: process, AIDE (CPU)", command.cpuMs, aide?.cpuMs),
  ];
}

async function measureFewFiles() {
  const sandbox = createWorkspace(generateTypicalFiles());
  sandbox.timeGuard(["init"]);
  const { library, command, sha256sum, aide } = await measureCleanCheck(sandbox);
  const turn = {
    workspace: sandbox.workspace,
    sourceDirectory: sandbox.workspace,
    session: "bench",
    files: Object.keys(TYPICAL_FILE_SIZES).map((name) => ({ path: path.join(sandbox.workspace, name), content: sandbox.readFile(path.join(sandbox.workspace, name)) })),
  };
  const guard = new (getAddon().GuardService)(openHandle({ stateDir: sandbox.state }));
  await guard.filterFiles(turn);
  const assertCleanTurn = () => {
    if (!guard.isClean(turn)) throw new Error("isClean returned false for an unchanged workspace");
  };
  const smallLogTimes = await timeFunction(assertCleanTurn, 5000);

  await fillLog(sandbox.state, 20_000);
  const largeLogTimes = await timeFunction(assertCleanTurn, 5000);
  turn.files[1].content = fs.readFileSync(sandbox.writeFile(turn.files[1].path, "changed\n"), "utf8");
  await guard.filterFiles(turn);
  const heldChangeTimes = await timeFunction(() => guard.filterFiles(turn), 200);
  return [
    createInfoRow("Check 7 files: library, sha256sum -c (CPU)", library.cpuMs, sha256sum.cpuMs),
    createInfoRow("Check 7 files: process, AIDE (CPU)", command.cpuMs, aide?.cpuMs),
    createLimitRow("The check that a turn waits for", smallLogTimes.wallMs, 0.2),
    createLimitRow("The turn's check with 20,000 entries in the log", largeLogTimes.wallMs, 0.2),
    createInfoRow("The turn's check while a change is held (off the event loop)", heldChangeTimes.wallMs),
  ];
}

function measureLargeFile() {
  const halfContent = generateText(1 << 20).repeat(50);
  const sandbox = createWorkspace([["SOUL.md", `${halfContent}old line\n${halfContent}`]]);
  sandbox.timeGuard(["init"]);
  sandbox.writeFile(path.join(sandbox.workspace, "SOUL.md"), `${halfContent}new line\n${halfContent}`);
  const { peakMiB, cpuMs, stdout } = sandbox.timeGuard(["check"], [2]);
  if (!sandbox.readFile(/"patch": "(.*?)"/.exec(stdout)[1]).includes("-old line\n+new line\n")) throw new Error("the patch does not contain the changed line");
  return [createLimitRow("Diff and restore one line of a 100 MB file", peakMiB, 150, "MiB"), createInfoRow("Diff and restore, CPU time", cpuMs)];
}

/** All CPU time of the idle process is attributed to the guard. */
function measureIdleCost() {
  const sandbox = createWorkspace(generateTypicalFiles());
  sandbox.timeGuard(["init"]);
  const args = [fileURLToPath(new URL("guard/idle.js", import.meta.url)), path.join(sandbox.workspace, "SOUL.md")];
  const { cpuMs, wallMs, editedAt } = JSON.parse(timeProcess(process.execPath, args, { env: sandbox.env }).stdout);
  const detectionDelayMs = Date.parse(sandbox.readEntries().find(({ kind }) => kind === "drift").ts) - editedAt;
  return [createLimitRow("Idle cost", (100 * cpuMs) / wallMs, 0.01, "% of a core"), createLimitRow("From an outside edit to its entry", detectionDelayMs, 1000)];
}

printReport("Guard", [...(await measureManyFiles()), ...(await measureFewFiles()), ...measureLargeFile(), ...(await measureInterfaces()), ...measureIdleCost()]);
