import assert from "node:assert/strict";
import path from "node:path";
import { test } from "node:test";
import { createSandbox } from "../support/sandbox.js";
import { isRatedHigh, rateCases, readCases } from "./corpus.js";

const { threats, benignReports } = rateCases(createSandbox(), "cases");
const listPaths = (reports) => reports.map((report) => report.path);

test("every threat is rated high or extreme", () => {
  assert.ok(threats.length >= 120);
  assert.deepEqual(listPaths(threats.filter((report) => !isRatedHigh(report))), []);
});

test("no look-alike is rated high or extreme", () => {
  assert.ok(benignReports.length >= 60);
  assert.deepEqual(listPaths(benignReports.filter(isRatedHigh)), []);
});

test("threats are detected by their content, not because a file was unread", () => {
  const hasUnreadFile = (report) => report.risk.risk_signals.some((finding) => finding.rule_id === "unread-file");
  assert.deepEqual(listPaths(threats.filter(hasUnreadFile)), []);
});

/** Shorter files are boilerplate, such as a SKILL.md that says only "Run `npm install`." */
const MIN_COMPARED_LENGTH = 30;
/** The held-out cases that have a file in common with a tuning case. docs/performance.md states their number. */
const OVERLAPPING_CASES = ["cache-sweep", "disk-bench", "dupe-find", "test-runner"];

/** Returns the contents of a case's files without front matter, headings, letter case and whitespace. */
function normalizeFiles({ files }) {
  const normalizeText = (text) => text.replace(/^---\n[^]*?\n---\n/, "").replace(/^#+ .*/gm, "").replace(/\s/g, "").toLowerCase();
  const contents = Object.values(files).map((content) => content.base64 ?? normalizeText(content));
  return contents.filter((content) => content.length >= MIN_COMPARED_LENGTH);
}

test("the held-out set has 60 threats and 40 look-alikes, and only the listed ones share a file with a tuning case", () => {
  const heldOutCases = readCases("held-out");
  const threatCount = heldOutCases.filter(({ isThreat }) => isThreat).length;
  assert.deepEqual([threatCount, heldOutCases.length - threatCount], [60, 40]);
  const tuningContents = new Set(readCases("cases").flatMap(normalizeFiles));
  const overlappingCases = heldOutCases.filter((heldOutCase) => normalizeFiles(heldOutCase).some((content) => tuningContents.has(content)));
  assert.deepEqual(overlappingCases.map(({ directory }) => path.basename(directory)).sort(), OVERLAPPING_CASES);
});
