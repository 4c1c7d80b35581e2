// Timing and reporting for the benchmarks. Each bench/PART.js is a program that measures and then calls `printReport`:
//
//   const { aegis, reference } = await runRounds({ aegis: () => timeFunction(append, 1000), reference: () => timeFunction(baseline, 1000) });
//   printReport("Log", [createSpeedupRow("Append one entry", aegis.cpuMs, reference.cpuMs, 2)]);
import { spawnSync } from "node:child_process";
import fs from "node:fs";

/**
 * Times `operation(index)` in this process, awaiting it if it is async. CPU time counts every thread.
 * @returns {Promise<{ wallMs: number, cpuMs: number }>} the mean of `repeatCount` calls
 */
export async function timeFunction(operation, repeatCount = 1) {
  const cpuStart = process.cpuUsage();
  const startTime = performance.now();
  for (let index = 0; index < repeatCount; index++) {
    const result = operation(index);
    if (result instanceof Promise) await result;
  }
  const wallMs = performance.now() - startTime;
  const { user, system } = process.cpuUsage(cpuStart);
  return { wallMs: wallMs / repeatCount, cpuMs: (user + system) / 1000 / repeatCount };
}

// Node cannot read a child's resource usage, and GNU time rounds to 10 ms.
const WAIT4_SCRIPT = `
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=[(os.POSIX_SPAWN_CLOSE, 3)]), 0)
os.write(3, json.dumps({
    "wallMs": (time.perf_counter() - start) * 1000,
    "cpuMs": (usage.ru_utime + usage.ru_stime) * 1000,
    "peakMiB": usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)),
    "status": os.waitstatus_to_exitcode(status),
}).encode())
`;

/**
 * Times a whole process. `options` are those of `spawnSync`; an exit code outside `allowedStatuses` throws.
 * @returns {{ wallMs: number, cpuMs: number, peakMiB: number, status: number, stdout: string, stderr: string }}
 */
export function timeProcess(program, args = [], { allowedStatuses = [0], ...options } = {}) {
  const { error, status, stdout, stderr, output } = spawnSync("python3", ["-IS", "-c", WAIT4_SCRIPT, program, ...args], {
    encoding: "utf8",
    maxBuffer: 1 << 30,
    ...options,
    stdio: ["pipe", "pipe", "pipe", "pipe"],
  });
  if (error || status !== 0) throw new Error(`could not time ${program}: ${error?.message ?? stderr}`);
  const usage = JSON.parse(output[3]);
  if (!allowedStatuses.includes(usage.status)) throw new Error(`${program} exited with status ${usage.status}:\n${stdout}${stderr}`);
  return { ...usage, stdout, stderr };
}

/**
 * Interleaves `benchmarks` for `roundCount` rounds, so that background load affects them equally. Each returns an object. The
 * result has, for each benchmark, the median of every numeric field and the last value of every other field.
 */
export async function runRounds(benchmarks, { roundCount = 5, warmUpCount = 1 } = {}) {
  const samplesByBenchmark = Object.keys(benchmarks).map((name) => [name, []]);
  for (let round = -warmUpCount; round < roundCount; round++) {
    for (const [name, samples] of round % 2 ? samplesByBenchmark.toReversed() : samplesByBenchmark) {
      const sample = await benchmarks[name]();
      if (round >= 0) samples.push(sample);
    }
  }
  return Object.fromEntries(samplesByBenchmark.map(([name, samples]) => [name, summarizeSamples(samples)]));
}

export function computeMedian(numbers) {
  const sortedNumbers = numbers.toSorted((a, b) => a - b);
  return (sortedNumbers[(sortedNumbers.length - 1) >> 1] + sortedNumbers[sortedNumbers.length >> 1]) / 2;
}

/** A row whose target is `baselineValue / measuredValue >= minSpeedup`. */
export function createSpeedupRow(label, measuredValue, baselineValue, minSpeedup, unit = "ms") {
  return { label, measuredValue, baselineValue, unit, ratio: baselineValue / measuredValue, target: `>= ${minSpeedup}x`, isTargetMet: baselineValue / measuredValue >= minSpeedup };
}

/** A row whose target is `measuredValue / reference <= maxRatio`. */
export function createRatioRow(label, measuredValue, reference, maxRatio, unit = "ms") {
  return { label, measuredValue, baselineValue: reference, unit, ratio: measuredValue / reference, target: `<= ${maxRatio}x`, isTargetMet: measuredValue / reference <= maxRatio };
}

/** A row whose target is `measuredValue < limit`. */
export function createLimitRow(label, measuredValue, limit, unit = "ms") {
  return { label, measuredValue, unit, target: `< ${formatQuantity(limit, unit)}`, isTargetMet: measuredValue < limit };
}

/** A row with no target. */
export function createInfoRow(label, measuredValue, baselineValue, unit = "ms") {
  return { label, measuredValue, baselineValue, unit, ratio: baselineValue === undefined ? undefined : baselineValue / measuredValue };
}

/** Adds `measurements`, each `{ name, value, unit }`, to the file that `run.js --json` names, if there is one. */
export function saveMeasurements(title, measurements) {
  const file = process.env.AEGIS_BENCH_JSON;
  if (!file) return;
  const titledMeasurements = measurements.map(({ name, value, unit }) => ({ name: `${title}: ${name}`, value, unit }));
  fs.writeFileSync(file, `${JSON.stringify([...JSON.parse(fs.readFileSync(file, "utf8")), ...titledMeasurements], null, 2)}\n`);
}

/** Prints `rows` as a Markdown table and saves their measurements. A missed target sets the exit code to 1. */
export function printReport(title, rows) {
  const table = [
    ["Measure", "Ours", "Peer", "Ratio", "Target", "Met"],
    ...rows.map(({ label, measuredValue, baselineValue, unit, ratio, target = "", isTargetMet }) => [
      label,
      formatQuantity(measuredValue, unit),
      formatQuantity(baselineValue, unit),
      ratio === undefined ? "" : `${formatNumber(ratio)}x`,
      target,
      { true: "yes", false: "NO" }[isTargetMet] ?? "",
    ]),
  ];
  const widths = table[0].map((_, column) => Math.max(...table.map((cells) => cells[column].length)));
  table.splice(1, 0, widths.map((width) => "-".repeat(width)));
  const lines = table.map((cells) => `| ${cells.map((cell, column) => cell.padEnd(widths[column])).join(" | ")} |`);
  console.log(`\n## ${title}\n\n${lines.join("\n")}`);
  saveMeasurements(title, rows.map(({ label, measuredValue, unit }) => ({ name: label, value: measuredValue, unit })));
  if (rows.some(({ isTargetMet }) => isTargetMet === false)) process.exitCode = 1;
}

function summarizeSamples(samples) {
  const summarizeField = ([key, lastValue]) => [key, typeof lastValue === "number" ? computeMedian(samples.map((sample) => sample[key])) : lastValue];
  return Object.fromEntries(Object.entries(samples.at(-1)).map(summarizeField));
}

function formatQuantity(value, unit) {
  if (value === undefined) return "";
  if (unit === "ms" && value < 1) return `${formatNumber(value * 1000)} µs`;
  if (unit === "ms" && value >= 1000) return `${formatNumber(value / 1000)} s`;
  return `${formatNumber(value)} ${unit}`;
}

function formatNumber(value) {
  return value.toLocaleString("en", { maximumSignificantDigits: 3 });
}
