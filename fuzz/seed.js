// Usage: node fuzz/seed.js OUTPUT_DIRECTORY
// Writes each target's seed inputs to OUTPUT_DIRECTORY/TARGET, from the test fixtures.
import fs from "node:fs";
import path from "node:path";

const TEST_DIRECTORY = path.join(import.meta.dirname, "../__test__");
const readFixture = (file) => fs.readFileSync(path.join(TEST_DIRECTORY, file), "utf8");

const log = readFixture("log/format-1/audit-log.jsonl");
const { messages } = JSON.parse(readFixture("inspector/frozen/transcript.json"));
const readLegacyState = (tool, ...extraFiles) => ["baselines.json", "audit.jsonl", ...extraFiles].map((name) => readFixture(`guard/fixtures/${tool}/state/${name}`)).join("\0");
const auditorState = [
  { skills: { notes: { meta: { raw: { slug: "notes" } }, install_path: "/w/skills/notes", tree_sha256: "00", files: { "SKILL.md": "00" } } } },
  { approved: { notes: { tree_sha256: "00", approved_at: "2026-01-01", approved_by: "owner", risk_level_at_approval: "low" } } },
];
const cases = fs.readdirSync(path.join(TEST_DIRECTORY, "detector/cases")).flatMap((file) => JSON.parse(readFixture(`detector/cases/${file}`)));
const encodeSkillFile = ([name, content]) => [`${name}\n`, typeof content === "string" ? content : Buffer.from(content.base64, "base64"), "\f"];

const seeds = {
  entry: [log, ...log.split("\n"), JSON.stringify({ ...JSON.parse(log.split("\n")[1]), v: undefined }, null, 1).replaceAll("\n", "")],
  checkpoint: [readFixture("log/format-1/audit-log.jsonl.checkpoint")],
  proof: [readFixture("log/format-1/proof.json")],
  transcript: [
    JSON.stringify({ messages }),
    messages.map((message, id) => JSON.stringify({ type: "message", id: `${id}`, parentId: `${id - 1}`, message })).join("\n"),
    '{"call": "a", "tool": "exec", "args": {"command": "ls"}, "result": [1.5e3, "\\ud83d", null]}',
    "cd a && X=$(pwd) sh -c 'npm test | tee \"$X\"' || { cat <<E\nno\nE\n}; if true; then exit 1; fi",
  ],
  policy: [readFixture("guard/fixtures/soul-guardian/state/policy.json"), readFixture("guard/fixtures/nanoclaw/workspace/project/data/custom-policy.json")],
  imported: [readLegacyState("soul-guardian", "policy.json"), readLegacyState("nanoclaw"), `\0\0\0${auditorState.map((file) => JSON.stringify(file)).join("\0")}`],
  skill: cases.map(({ files }) => Buffer.concat(Object.entries(files).flatMap(encodeSkillFile).map((part) => Buffer.from(part)))),
};

for (const [target, inputs] of Object.entries(seeds)) {
  const directory = path.join(process.argv[2], target);
  fs.mkdirSync(directory, { recursive: true });
  inputs.forEach((input, index) => fs.writeFileSync(path.join(directory, `seed-${index}`), input));
}
