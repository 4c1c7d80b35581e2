// The skill detector beside its peers, on ordinary skills.
//
//   AEGIS_BENCH_SKILLS   directories of benign skills, delimited like PATH. Without it, the labelled test cases are timed.
//   AEGIS_BENCH_VEIL     the path of `skill-veil`
//   AEGIS_BENCH_CISCO    the path of `skill-scanner`, from cisco-ai-skill-scanner
//
// The peers are slow, so they are compared on an evenly spaced sample of the skills, in an isolated network namespace.
import fs from "node:fs";
import path from "node:path";
import { isRatedHigh, rateCases, writeCases } from "../__test__/detector/corpus.js";
import { AEGIS, createSandbox } from "../__test__/support/sandbox.js";
import { createInfoRow, createLimitRow, createSpeedupRow, printReport, runRounds, timeProcess } from "./measure.js";

const SAMPLE_SIZE = 120;
const { AEGIS_BENCH_SKILLS: benignSkillPaths, AEGIS_BENCH_VEIL: veilPath, AEGIS_BENCH_CISCO: ciscoPath } = process.env;

const sandbox = createSandbox();
if (!benignSkillPaths) writeCases(sandbox, "cases");
const roots = benignSkillPaths?.split(path.delimiter) ?? [sandbox.resolvePath("skills")];
const timeInspect = (...paths) => timeProcess(process.execPath, [AEGIS, "skills", "inspect", "--json", ...paths], { allowedStatuses: [0, 1] });

const { fullScan } = await runRounds({ fullScan: () => timeInspect(...roots) }, { roundCount: 3 });
const skills = JSON.parse(fullScan.stdout);
const rows = [createInfoRow(`CPU, all ${skills.length} skills`, fullScan.cpuMs), createLimitRow("Memory, all skills", fullScan.peakMiB, 100, "MiB")];
if (benignSkillPaths) rows.push(createLimitRow("Ordinary skills rated high", (100 * skills.filter(isRatedHigh).length) / skills.length, 1, "%"));

const sampleSize = Math.min(SAMPLE_SIZE, skills.length);
const sample = Array.from({ length: sampleSize }, (_, index) => {
  const skillCopy = sandbox.resolvePath("sample", `skill-${index}`);
  fs.cpSync(skills[Math.floor((index * skills.length) / sampleSize)].path, skillCopy, { recursive: true });
  return skillCopy;
});

const singleSkillTimesMs = sample.map((skill) => timeInspect(skill).wallMs).sort((a, b) => a - b);
rows.push(createLimitRow("One skill, whole process, median", singleSkillTimesMs[sampleSize >> 1], 100));
rows.push(createLimitRow("One skill, whole process, 95th percentile", singleSkillTimesMs[Math.floor(sampleSize * 0.95)], 100));

const env = { ...sandbox.env, LITELLM_LOCAL_MODEL_COST_MAP: "True" };
const timeOfflineProcess = (...command) => timeProcess("unshare", ["-n", ...command], { allowedStatuses: [0, 1], env, cwd: sandbox.home });
const benchmarks = {
  aegisTimes: () => timeInspect(sandbox.resolvePath("sample")),
  ...(veilPath && { "skill-veil": () => timeOfflineProcess(veilPath, "scan-package", "sample", "-f", "json", "--no-vt-enrich") }),
  ...(ciscoPath && { Cisco: () => timeOfflineProcess(ciscoPath, "scan-all", "sample", "--format", "json", "--output", "cisco.json") }),
};
const { aegisTimes, ...timesByBaseline } = await runRounds(benchmarks, { roundCount: 1, warmUpCount: 0 });
for (const [name, baselineTimes] of Object.entries(timesByBaseline)) rows.push(createSpeedupRow(`CPU, ${sampleSize} skills, against ${name}`, aegisTimes.cpuMs, baselineTimes.cpuMs, 20));

// These rows have no target: a check that fails on the held-out score would turn the set into a tuning set.
const { threats, benignReports } = rateCases(createSandbox(), "held-out");
rows.push(
  createInfoRow(`Held-out threats not rated high, of ${threats.length}`, threats.filter((report) => !isRatedHigh(report)).length, undefined, "cases"),
  createInfoRow(`Held-out look-alikes rated high, of ${benignReports.length}`, benignReports.filter(isRatedHigh).length, undefined, "cases"),
);

printReport("Skill detector", rows);
