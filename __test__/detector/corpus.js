// The model-labelled cases. They are stored as data, so that no checkout contains a skill that a host would load.
// The rules are tuned on the set `cases`. The set `held-out` estimates the score on unseen skills, so no rule may be
// changed to fit it, and only bench/detector.js rates it.
import fs from "node:fs";
import path from "node:path";

/** Returns the cases of `setName`. Each value of a case's `files` is text, or `{ base64 }`. */
export function readCases(setName) {
  const setDirectory = new URL(`${setName}/`, import.meta.url);
  return fs.readdirSync(setDirectory).flatMap((file) =>
    JSON.parse(fs.readFileSync(new URL(file, setDirectory), "utf8")).map(({ name, threat, files }) => ({
      directory: path.join("skills", path.basename(file, ".json"), name),
      isThreat: threat,
      files,
    })),
  );
}

/** Writes every case of `setName` under `skills/` in `sandbox`, and returns the cases. */
export function writeCases(sandbox, setName) {
  const cases = readCases(setName);
  for (const { directory, files } of cases) {
    for (const [file, content] of Object.entries(files)) {
      sandbox.writeFile(path.join(directory, file), typeof content === "string" ? content : Buffer.from(content.base64, "base64"));
    }
  }
  return cases;
}

/** Rates the cases of `setName` in the empty `sandbox`, and returns their reports, grouped by label. */
export function rateCases(sandbox, setName) {
  const cases = writeCases(sandbox, setName);
  const reports = JSON.parse(sandbox.runAegis(["skills", "inspect", "skills", "--json"]).stdout);
  const reportsByPath = new Map(reports.map((report) => [report.path, report]));
  const getReport = ({ directory }) => reportsByPath.get(directory);
  return {
    threats: cases.filter(({ isThreat }) => isThreat).map(getReport),
    benignReports: cases.filter(({ isThreat }) => !isThreat).map(getReport),
  };
}

export const isRatedHigh = ({ risk }) => ["high", "extreme"].includes(risk.level);
