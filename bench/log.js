// Appending, verifying, querying, exporting and the report. Signet is installed from PyPI, and runs with no network.
// `node bench/log.js append` runs only the first table.
import { execFileSync } from "node:child_process";
import crypto from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { createHooks } from "../__test__/log/hooks.js";
import { installPythonPackage } from "../__test__/support/python.js";
import { AEGIS, createSandbox, ROOT } from "../__test__/support/sandbox.js";
import { openLog, verify } from "../index.js";
import { createBaselineSigner } from "./log/baseline.js";
import { CONTEXT, EVENTS, fillLog } from "./log/events.js";
import { createInfoRow, createLimitRow, createRatioRow, createSpeedupRow, printReport, runRounds, timeFunction, timeProcess } from "./measure.js";

const SIGNET_PYTHON = process.platform === "linux" && installPythonPackage("signet-auth==0.11.0").resolveProgram("python");
const sandbox = createSandbox();
const keyPair = crypto.generateKeyPairSync("ed25519");
const timeNode = (args, options) => timeProcess(process.execPath, args, { env: sandbox.env, ...options });

function measureSignetMs(operation, event, entryCount) {
  if (!SIGNET_PYTHON) return undefined;
  const args = [path.join(ROOT, "bench/log/signet.py"), operation, sandbox.home, sandbox.writeFile("event.json", JSON.stringify(event)), String(entryCount)];
  return Number(execFileSync("unshare", ["--net", "--map-root-user", SIGNET_PYTHON, ...args], { encoding: "utf8" }));
}

const utf8Buffer = Buffer.alloc(1 << 20);
const hashText = (text) => crypto.createHash("sha256").update(utf8Buffer.subarray(0, utf8Buffer.write(text))).digest();

async function measureAppend() {
  const { beforeToolCall, afterToolCall, warnings } = createHooks({ stateDir: sandbox.resolvePath("append") });
  const appendBaseline = createBaselineSigner(sandbox.resolvePath("append-baseline.jsonl"), keyPair.privateKey);
  const rows = [];
  for (const [name, event] of Object.entries(EVENTS)) {
    const repeatCount = name === "1 KB" ? 3000 : 200;
    const benchmarks = { aegisTimes: () => timeFunction(() => afterToolCall(event, CONTEXT), repeatCount), baselineTimes: () => timeFunction(() => appendBaseline(event, CONTEXT), repeatCount) };
    if (name === "1 KB") benchmarks.fullCallTimes = () => timeFunction(() => [beforeToolCall, afterToolCall].forEach((hook) => hook(event, CONTEXT)), repeatCount);
    if (name === "100 KB CJK") benchmarks.lowerBound = () => timeFunction(() => (hashText(event.result.content[0].text), afterToolCall({ ...event, result: null }, CONTEXT)), repeatCount);
    const { aegisTimes, baselineTimes, fullCallTimes, lowerBound } = await runRounds(benchmarks, { roundCount: 9 });
    rows.push(createSpeedupRow(`Append, ${name}: baseline`, aegisTimes.cpuMs, baselineTimes.cpuMs, 2), createInfoRow(`Append, ${name}: Signet`, aegisTimes.cpuMs, measureSignetMs("append", event, 100)));
    if (lowerBound) rows.push(createInfoRow("Floor: V8's UTF-8, SHA-256 and an entry with no result", lowerBound.cpuMs, baselineTimes.cpuMs));
    if (fullCallTimes) rows.push(createInfoRow("A whole call (two entries), 1 KB: the baseline's one", fullCallTimes.cpuMs, baselineTimes.cpuMs));
  }
  if (warnings.length > 0) throw new Error(warnings[0]);
  printReport("Appending through the hook (CPU time)", rows);
}

const timeVerify = (stateDir) => timeNode([path.join(ROOT, "verify"), `${stateDir}/aegis/public.key`, `${stateDir}/audit-log.jsonl`]);

async function measureVerify() {
  const [entryCount, stateDir, baselineLog] = [200_000, sandbox.resolvePath("verify"), sandbox.resolvePath("baseline.jsonl")];
  await fillLog(stateDir, entryCount);
  const appendBaseline = createBaselineSigner(baselineLog, keyPair.privateKey);
  for (let index = 0; index < entryCount; index++) appendBaseline({ toolName: "exec", params: { n: index }, result: index }, CONTEXT);
  const publicKeyFile = sandbox.writeFile("baseline.key", keyPair.publicKey.export({ format: "pem", type: "spki" }));
  const baselineTimes = timeNode([path.join(ROOT, "bench/log/baseline.js"), publicKeyFile, baselineLog]);
  const { aegisTimes } = await runRounds({ aegisTimes: () => timeVerify(stateDir) }, { roundCount: 3, warmUpCount: 0 });
  // Signet's appends slow down with the log's size, so its rate is measured on a short log.
  const signetMs = measureSignetMs("verify", EVENTS["1 KB"], 3000);
  return [
    createSpeedupRow("Verify 200,000 entries, wall: baseline", aegisTimes.wallMs, baselineTimes.wallMs, 15),
    signetMs ? createSpeedupRow("Verify, CPU per entry: Signet", aegisTimes.cpuMs / entryCount, signetMs, 5) : createInfoRow("Verify, CPU per entry", aegisTimes.cpuMs / entryCount),
  ];
}

async function measureMillionEntries() {
  await fillLog(sandbox.state, 999_000);
  const sinceTimestamp = new Date().toISOString();
  await fillLog(sandbox.state, 1000);
  const [nodeStartupUsage, verifyUsage] = [timeNode(["-e", ""]), timeVerify(sandbox.state)];
  const logFiles = fs.readdirSync(sandbox.state).filter((name) => /jsonl(\.\d+)?$/.test(name)).map((name) => path.join(sandbox.state, name));
  const timeRedirectedProcess = (args) => timeProcess("sh", ["-c", 'exec "$@" >"$0"', sandbox.resolvePath("out"), ...args], { env: sandbox.env });
  const timeAegis = (...args) => timeRedirectedProcess([process.execPath, AEGIS, ...args]);
  const usageByCommand = await runRounds({
    since: () => timeAegis("log", "--since", sinceTimestamp),
    prove: () => timeAegis("prove", "123456"),
    rareFilter: () => timeAegis("log", "--tool", "web_fetch"),
    rareGrep: () => timeRedirectedProcess(["grep", "-c", '"tool":"web_fetch"', ...logFiles]),
    commonFilter: () => timeAegis("log", "--agent", "main"),
    commonGrep: () => timeRedirectedProcess(["grep", "-c", '"agent":"main"', ...logFiles]),
  });

  const reportUsage = timeNode([AEGIS, "report", "--out", sandbox.resolvePath("report.html")]);
  const exportRows = ["csv", "otlp"].map((format) => createInfoRow(`aegis export --format ${format}`, timeAegis("export", "--format", format).wallMs));
  const measurePlugin = (...args) => JSON.parse(timeNode([path.join(ROOT, "bench/log/page.js"), ...args]).stdout);
  const [{ pluginLoad }, pageTimes] = [await runRounds({ pluginLoad: () => measurePlugin() }), measurePlugin("serve")];

  const event = EVENTS["1 KB"];
  const [appendToLargeLog, appendToSmallLog] = [sandbox.state, sandbox.resolvePath("short")].map((stateDir) => createHooks({ stateDir }).afterToolCall);
  let emptyLogCount = 0;
  const timeLogOpen = (stateDir) => timeFunction(() => openLog({ stateDir }).append({ tool: "t" }));
  async function timeEmptyLogOpen() {
    const stateDir = sandbox.resolvePath(`empty-${emptyLogCount++}`);
    await openLog({ stateDir }).flush();
    return timeLogOpen(stateDir);
  }
  await fillLog(sandbox.resolvePath("hundred"), 100);
  const benchmarks = { largeLog: () => timeLogOpen(sandbox.state), hundredEntryLog: () => timeLogOpen(sandbox.resolvePath("hundred")), emptyLog: timeEmptyLogOpen };
  const openTimes = await runRounds(benchmarks, { roundCount: 41 });
  const appendTimes = await runRounds({ largeLog: () => timeFunction(() => appendToLargeLog(event, CONTEXT), 2000), smallLog: () => timeFunction(() => appendToSmallLog(event, CONTEXT), 2000) }, { roundCount: 9 });
  return [
    createInfoRow("Verify 1,000,000 entries, wall", verifyUsage.wallMs),
    createLimitRow("Verify 1,000,000 entries, memory above bare Node", verifyUsage.peakMiB - nodeStartupUsage.peakMiB, 32, "MiB"),
    createRatioRow("Append to 1,000,000 entries: a new log", appendTimes.largeLog.cpuMs, appendTimes.smallLog.cpuMs, 1.2),
    createRatioRow("Open 1,000,000 entries and append: an empty log", openTimes.largeLog.wallMs, openTimes.emptyLog.wallMs, 1.2),
    createRatioRow("Open 1,000,000 entries and append: a log of 100 entries", openTimes.largeLog.wallMs, openTimes.hundredEntryLog.wallMs, 1.2),
    createLimitRow("aegis log --since (the last 1,000 entries)", usageByCommand.since.wallMs, 150),
    createLimitRow("aegis prove", usageByCommand.prove.wallMs, 150),
    createRatioRow("aegis log --tool (1% match): grep -c", usageByCommand.rareFilter.wallMs, usageByCommand.rareGrep.wallMs, 3),
    createRatioRow("aegis log --agent (33% match): grep -c", usageByCommand.commonFilter.wallMs, usageByCommand.commonGrep.wallMs, 3),
    createLimitRow("aegis log and aegis prove, memory", Math.max(...["since", "prove", "rareFilter", "commonFilter"].map((name) => usageByCommand[name].peakMiB)), 100, "MiB"),
    ...exportRows,
    createLimitRow("aegis report: a full verify and 2 s", reportUsage.wallMs, verifyUsage.wallMs + 2000),
    createLimitRow("aegis report, memory", reportUsage.peakMiB, 150, "MiB"),
    createLimitRow("aegis report, file size", fs.statSync(sandbox.resolvePath("report.html")).size / 1e6, 2, "MB"),
    createLimitRow("The gateway's page, after 100 new entries", pageTimes.pageMs, 300),
    createLimitRow("The gateway's page, longest event loop delay", pageTimes.maxDelayMs, 5),
    createLimitRow("Importing and registering the plugin", pluginLoad.registerMs, 20),
    createInfoRow("Loading the addon, once in a process", pluginLoad.addonMs),
  ];
}

/** Measures the latency of each interface on logs of about a day, a month and a year of use. */
async function measureInterfaces() {
  const rows = [];
  for (const entryCount of [100, 10_000, 100_000]) {
    const stateDir = sandbox.resolvePath(`sized-${entryCount}`);
    await fillLog(stateDir, entryCount);
    const env = { ...sandbox.env, OPENCLAW_STATE_DIR: stateDir };
    const commands = ["status", "doctor", "verify", "log --since 2h", "checkpoint", "prove 42", "export --format csv", "report --out report.html"];
    const timeAegis = (command) => timeNode([AEGIS, ...command.split(" ")], { env, cwd: sandbox.home, allowedStatuses: [0, 1] });
    const usageByCommand = await runRounds({
      ...Object.fromEntries(commands.map((command) => [`aegis ${command}`, () => timeAegis(command)])),
      "verify() of the library": () => timeFunction(() => verify({ stateDir })),
      "The gateway's page": () => ({ wallMs: JSON.parse(timeNode([path.join(ROOT, "bench/log/page.js"), "serve"], { env }).stdout).pageMs }),
      "aegis key rotate": () => timeAegis("key rotate"),
    }, { roundCount: 3, warmUpCount: 0 });
    usageByCommand["aegis archive"] = timeAegis("archive");
    rows.push(...Object.entries(usageByCommand).map(([name, { wallMs }]) => createInfoRow(`${name}, ${entryCount.toLocaleString("en")} entries`, wallMs)));
  }
  return rows;
}

function measureMemoryUnderLoad() {
  const residentMiB = JSON.parse(timeNode(["--expose-gc", path.join(ROOT, "bench/log/memory.js")]).stdout);
  return residentMiB.map((sizeMiB, index) => createInfoRow(`Memory after ${20 * (index + 1)},000 calls`, sizeMiB, undefined, "MiB"));
}

await measureAppend();
if (process.argv[2] !== "append") {
  printReport("Verifying and querying", [...(await measureVerify()), ...(await measureMillionEntries())]);
  printReport("Each interface at three sizes", await measureInterfaces());
  printReport("The hooks under load", measureMemoryUnderLoad());
}
