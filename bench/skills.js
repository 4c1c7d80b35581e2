// The skill audit through each interface, on 5, 50 and 500 skills, and the rating of one skill of three sizes.
import assert from "node:assert/strict";
import fs from "node:fs";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout as sleep } from "node:timers/promises";
import { AEGIS, createSandbox } from "../__test__/support/sandbox.js";
import { getAddon } from "../lib/addon.js";
import { openHandle } from "../lib/handle.js";
import { createInfoRow, createLimitRow, printReport, runRounds, saveMeasurements, timeFunction, timeProcess } from "./measure.js";

/** A skill to install has the lines of `LINE_COUNTS_BY_FILE`, times `scale`. */
const SIZES = [
  { skillCount: 5, scale: 0.1 },
  { skillCount: 50, scale: 1 },
  { skillCount: 500, scale: 10 },
];
/** Eight files and about 70 KB a skill. */
const LINE_COUNTS_BY_FILE = { "SKILL.md": 120, "references/a.md": 150, "references/b.md": 150, "references/c.md": 150, "scripts/a.py": 200, "scripts/b.py": 200, "assets/a.txt": 100, LICENSE: 20 };

const generateLine = (file, skillId, index) =>
  file.endsWith(".py")
    ? `total_${index} = sum(row["amount"] for row in rows_${skillId}) / ${index + 1}\n`
    : `Step ${index} of ${file} in task ${skillId}: check the table, then add a row.\n`;
const generateSkillFiles = (skillId, scale = 1) =>
  Object.entries(LINE_COUNTS_BY_FILE).map(([path, lineCount]) => ({
    path,
    content: Array.from({ length: lineCount * scale }, (_, index) => generateLine(path, skillId, index)).join(""),
    encoding: "utf8",
  }));

function createWorkspace({ skillCount, scale }) {
  const sandbox = createSandbox();
  const skillsRoot = sandbox.resolvePath(".openclaw/workspace/skills");
  for (let skillId = 0; skillId < skillCount; skillId++) {
    for (const { path, content } of generateSkillFiles(skillId)) sandbox.writeFile(`${skillsRoot}/skill-${skillId}/${path}`, content);
  }
  const files = generateSkillFiles("new", scale);
  for (const { path, content } of files) sandbox.writeFile(`staged/${path}`, content);
  const editSkill = () => fs.appendFileSync(`${skillsRoot}/skill-0/SKILL.md`, "One more line.\n");
  const timeSkillsCommand = (args, input) => timeProcess(process.execPath, [AEGIS, "skills", ...args], { env: sandbox.env, input });
  const timeShell = (script) => timeProcess("sh", ["-ec", script], { env: sandbox.env, cwd: sandbox.home });
  return { ...sandbox, skillsRoot, files, editSkill, timeSkillsCommand, timeShell, stagedDirectory: sandbox.resolvePath("staged") };
}

/** The shell tools are a lower bound for Skill Auditor, which hashes every file on each scan, and copies and commits them on a change. */
async function compareWithShellTools(sandbox, firstScan) {
  const hashCommand = `find '${sandbox.skillsRoot}' -type f -exec sha256sum {} + >/dev/null`;
  const shellScan = sandbox.timeShell(`${hashCommand}; git init -q copy; cp -R '${sandbox.skillsRoot}' copy; cd copy; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm scan`);
  const readHeadCommit = () => sandbox.timeShell("git -C .openclaw/skills-audit/snapshots rev-parse HEAD").stdout;
  const commitBefore = readHeadCommit();
  const { rescan, hashTimes } = await runRounds({ rescan: () => sandbox.timeSkillsCommand(["notify"]), hashTimes: () => sandbox.timeShell(hashCommand) }, { roundCount: 9 });
  assert.deepEqual([rescan.stdout, rescan.stderr, readHeadCommit()], ["", "", commitBefore]);
  return [
    createLimitRow("Rescan with no change", rescan.wallMs, 250),
    createInfoRow("Rescan with no change, CPU time, beside sha256sum", rescan.cpuMs, hashTimes.cpuMs),
    createInfoRow("First scan, CPU time, beside sha256sum, cp and git, which rate nothing", firstScan.cpuMs, shellScan.cpuMs),
    createInfoRow("First scan, peak memory", firstScan.peakMiB, undefined, "MiB"),
  ];
}

const createCliBenchmarks = (sandbox) => ({
  "`aegis`: scan, no change": () => sandbox.timeSkillsCommand(["scan"]),
  "`aegis`: scan, one change": () => (sandbox.editSkill(), sandbox.timeSkillsCommand(["scan"])),
  "`aegis`: show": () => sandbox.timeSkillsCommand(["show"]),
  "`aegis`: approve": () => (sandbox.editSkill(), sandbox.timeSkillsCommand(["scan"]), sandbox.timeSkillsCommand(["approve", "--skill", "skill-0"])),
  "`aegis`: inspect": () => sandbox.timeSkillsCommand(["inspect", sandbox.stagedDirectory]),
  "`aegis`: gate": () => sandbox.timeSkillsCommand(["gate"], JSON.stringify({ protocolVersion: 1, sourcePath: sandbox.stagedDirectory })),
});

/** Each call is timed to completion. `blockedMs` is how long it blocks the event loop before it returns a promise. */
function createGatewayBenchmarks(sandbox, handle) {
  const createBenchmark = (startCall) => async () => {
    const startTime = performance.now();
    let blockedMs;
    const times = await timeFunction(() => {
      const resultPromise = startCall();
      blockedMs = performance.now() - startTime;
      return resultPromise;
    });
    return { ...times, blockedMs };
  };
  const createToolBenchmark = (args) => createBenchmark(() => getAddon().reviewSkill(handle, args, "main"));
  return {
    "Hook: install": createBenchmark(() => getAddon().evaluateInstall(handle, "new", sandbox.stagedDirectory)),
    "Hook: proposal": createBenchmark(() => getAddon().evaluateProposal(handle, "new", sandbox.files)),
    "Hook: read of a SKILL.md": createBenchmark(() => getAddon().findSkillRefusal(handle, "main", "skills/skill-1/SKILL.md")),
    "Tool: evidence": createToolBenchmark({ action: "evidence", skill: "skill-1" }),
    "Tool: changes": createToolBenchmark({ action: "changes", skill: "skill-0" }),
    "Chat: show": createBenchmark(() => getAddon().runSkillsCommand(handle, "show skill-0", "owner")),
  };
}

/** From a write to its record, which includes the watcher's 300 ms debounce. */
async function measureWatcher(sandbox, handle) {
  const skillWatch = new (getAddon().SkillService)(handle, "");
  const getRecordsSize = () => fs.statSync(sandbox.resolvePath(".openclaw/skills-audit/logs.ndjson")).size;
  async function editAndWaitForRecord() {
    const sizeBefore = getRecordsSize();
    sandbox.editSkill();
    while (getRecordsSize() === sizeBefore) await sleep(10);
  }
  const delayHistogram = monitorEventLoopDelay({ resolution: 1 });
  await editAndWaitForRecord();
  delayHistogram.enable();
  const times = await runRounds({ "Watcher: write to record": () => timeFunction(editAndWaitForRecord) }, { roundCount: 3 });
  skillWatch.stop();
  return { times, blockedMs: delayHistogram.percentile(99) / 1e6 };
}

const [columns, blockedTimesMs, rows] = [[], [], []];
for (const size of SIZES) {
  const sandbox = createWorkspace(size);
  const firstScan = sandbox.timeSkillsCommand(["scan"]);
  if (size === SIZES.at(-1)) rows.push(...(await compareWithShellTools(sandbox, firstScan)));
  const cliTimes = await runRounds(createCliBenchmarks(sandbox), { roundCount: 3, warmUpCount: 0 });
  const handle = openHandle({ stateDir: sandbox.state });
  const gatewayTimes = await runRounds(createGatewayBenchmarks(sandbox, handle), { roundCount: 3 });
  const watcherTimes = await measureWatcher(sandbox, handle);
  columns.push({ "`aegis`: first scan": firstScan, ...cliTimes, ...gatewayTimes, ...watcherTimes.times });
  blockedTimesMs.push(...Object.values(gatewayTimes).map(({ blockedMs }) => blockedMs));
  rows.push(createLimitRow(`Event loop delay while ${size.skillCount} skills are watched, 99th percentile`, watcherTimes.blockedMs, 5));
}

printReport("Skill audit, 500 skills", [...rows, createLimitRow("Longest event loop block by a hook, the tool or chat", Math.max(...blockedTimesMs), 5)]);
for (const [index, column] of columns.entries()) {
  const measurements = Object.entries(column).flatMap(([name, { wallMs, cpuMs }]) => [
    { name: `${name} (wall)`, value: wallMs, unit: "ms" },
    { name: `${name} (CPU)`, value: cpuMs, unit: "ms" },
  ]);
  saveMeasurements(`Skill audit, ${SIZES[index].skillCount} skills`, measurements);
}
const formatCells = (name) => columns.map((column) => `${Math.round(column[name].wallMs)} (${Math.round(column[name].cpuMs)})`);
const headers = SIZES.map(({ skillCount, scale }) => `${skillCount} skills; ${70 * scale} KB to rate`);
const table = [["Milliseconds (CPU)", ...headers], Array(4).fill("---"), ...Object.keys(columns[0]).map((name) => [name, ...formatCells(name)])];
console.log(`\n${table.map((row) => `| ${row.join(" | ")} |`).join("\n")}`);
