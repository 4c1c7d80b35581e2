// What is snapshotted. Each scenario runs on a fresh copy of the fixture.
//
// A step is a command line, `{ command, ...options of runAegis }`, `{ operation, args }`, or a function that edits files.
// A scenario's `volatileKeys` name the fields whose values derive from a new key, salt or timestamp.
import fs from "node:fs";
import { HOME, LOG, MOCK_URL, readFile, REJECTING_WITNESS, SECOND_WORKSPACE, SESSION_KEY, STATE, WITNESS, WORKSPACE, writeFile } from "./fixture.js";

const SAVED_DIRECTORY = `${HOME}/saved`;
const HELD_DIGEST = "82498a6ad5e3eff8228ac129d070571a";
const INSTALLER_DIGEST = "7c35a0decdef91a276469ca5159105d0332bdfebf7b8d33155cc2ea823840513";
const AGENT_SHELL = { OPENCLAW_SHELL: "exec" };

const createOperation = (operation, ...args) => ({ operation, args });
const createGateStep = (skill) => ({ command: "skills gate --json", input: JSON.stringify({ protocolVersion: 1, sourcePath: `${WORKSPACE}/skills/${skill}` }) });
const replaceInFile = (file, pattern, replacement) => writeFile(file, readFile(file).replace(pattern, replacement));
const tamperWithLog = () => replaceInFile(LOG, '"duration_ms":3', '"duration_ms":4');
const editMemory = () => writeFile(`${WORKSPACE}/MEMORY.md`, "Likes juice.\n");

const MCP_INPUT = [
  { id: 1, method: "initialize", params: { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } } },
  { method: "notifications/initialized" },
  { id: 2, method: "tools/call", params: { name: "clawsec_integrity_status", arguments: { path: "SOUL.md" } } },
].map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

export const SCENARIOS = {
  log: {
    status: ["status --json"],
    doctor: ["doctor --json"],
    init: ["init --json"],
    report: [`report --out ${HOME}/report.html --json`, `report --out ${LOG} --json`],
    verify: [
      "verify --json",
      `verify ${SAVED_DIRECTORY}/first-public.key ${LOG} --checkpoint ${SAVED_DIRECTORY}/checkpoint.txt --witness ${WITNESS.key} --json`,
      `verify --witness ${REJECTING_WITNESS.key} --json`,
      `verify --proof ${SAVED_DIRECTORY}/proof.json --args ${SAVED_DIRECTORY}/args.json --result ${SAVED_DIRECTORY}/result.json --json`,
      `verify --proof ${SAVED_DIRECTORY}/proof.json --args ${SAVED_DIRECTORY}/result.json --json`,
    ],
    "an edited entry": [tamperWithLog, "verify --json", "guard verify-audit --json", `replay ${SAVED_DIRECTORY}/transcript.json --json`, createOperation("callLibrary", ["verify"], ["verifyAudit"])],
    "a truncated log": [() => replaceInFile(LOG, /.*\n$/, ""), "verify --json"],
    log: ["log --kind rotate --json", "log --status unfinished --json", `log --session ${SESSION_KEY} --status exit --json`, "log --since never --json"],
    "checkpoint and prove": ["checkpoint --json", "prove 1 --json", "prove 64 --salts --json", "prove 9999 --json"],
    "key show": ["key show --json"],
    "key rotate": { steps: ["key rotate --json"], volatileKeys: ["to", "verifier_key", "handovers"] },
    "key rotate --compromised": { steps: ["key rotate --compromised --json"], volatileKeys: ["to", "verifier_key"] },
    archive: [{ command: "archive --json", env: AGENT_SHELL }, "archive --json"],
    prune: ["prune --before 0s --dry-run --json", "prune --before 0s --json"],
    completions: [{ command: "completions bash --json", isText: true }],
  },
  export: {
    csv: ["export --format csv"],
    otlp: ["export --format otlp --run run-1 --json", "export --format otlp --kind drift --json"],
    "the saved cursor": { steps: [`export --format otlp --endpoint ${MOCK_URL} --json`], volatileKeys: ["timeUnixNano"] },
  },
  replay: {
    transcript: [`replay ${SAVED_DIRECTORY}/transcript.json --all --full --json`],
    records: [`replay ${SAVED_DIRECTORY}/records.jsonl --all --json`],
    "an altered transcript": [
      () => replaceInFile(`${SAVED_DIRECTORY}/transcript.json`, "npm run lint", "npm run build"),
      () => replaceInFile(`${SAVED_DIRECTORY}/transcript.json`, /call-8/g, "call-80"),
      `replay ${SAVED_DIRECTORY}/transcript.json --json`,
    ],
    "through the host": [createOperation("runHostCli", "replay", "--session", SESSION_KEY, "--json")],
    "agent tools": [
      createOperation(
        "callTranscriptTools",
        ["aegis_check_claim", { command: "npm test" }],
        ["aegis_check_claim", { command: "npm run lint", run: "run-1" }],
        ["aegis_check_claim", { file: "SOUL.md" }],
        ["aegis_check_claim", { tool: "web_fetch", run: "all" }],
        ["aegis_audit_trail", { run: "all" }],
      ),
    ],
    "a new run": [
      createOperation("simulateRun", [{ id: "call-10", tool: "exec", args: { command: "ls" }, result: { content: [{ type: "text", text: "a b" }], details: { exitCode: 0 } }, storedResult: { content: [] } }]),
    ],
  },
  guard: {
    "status and verify-audit": ["guard verify-audit --json", "guard status --json", `guard status --workspace ${SECOND_WORKSPACE} --json`],
    "diff and history": ["guard diff --json", "guard history --json"],
    init: [() => writeFile("third/SOUL.md", "Third.\n"), `guard init --workspace ${HOME}/third --note first --json`, "guard init --json"],
    "check --no-restore": [editMemory, "guard check --no-restore --json", "guard check --no-restore"],
    check: ["guard check --json"],
    "a reverted change": [() => writeFile(`${WORKSPACE}/rules/style.md`, "Be brief.\n"), "guard diff rules/style.md --json"],
    approve: ["guard approve SOUL.md --digest 0123456789abcdef --json", "guard approve SOUL.md --note intended --json", "guard approve AGENTS.md --json", "guard approve --all --json"],
    restore: ["guard restore SOUL.md --json", "guard restore MEMORY.md --to previous --json"],
    policy: [
      () => replaceInFile(`${STATE}/aegis/guard/workspace-764c7bb4f42d775d/policy.json`, '"ignore"', '"alert"'),
      "guard approve --policy --json",
    ],
    watch: [{ command: "guard watch --no-restore --json", stopPattern: /\n/, stopSignal: "SIGINT" }],
    forget: [`guard forget --workspace ${SECOND_WORKSPACE} --json`],
    import: ["soul-guardian", "nanoclaw"].map((tool) => `guard import ${HOME}/${tool}/state --workspace ${HOME}/${tool}/workspace --json`),
    schedule: ["guard schedule --format cron --json", "guard schedule --format launchd --json", "guard schedule --format systemd --write --json"],
    mcp: [{ command: "mcp --json", input: MCP_INPUT.join(""), stopPattern: /"id":2/ }],
  },
  skills: {
    "list and show": ["skills list --json", "skills show --json", "skills show notes --raw --json", "skills show absent --json"],
    init: ["skills init --json"],
    scan: ["skills scan --json"],
    notify: ["skills notify --json"],
    "a new change": { steps: [() => fs.appendFileSync(`${WORKSPACE}/skills/weather/SKILL.md`, "And the wind.\n"), "skills scan --json"], volatileKeys: ["commit"] },
    approve: [`skills approve installer --digest ${INSTALLER_DIGEST} --json`],
    baseline: ["skills baseline --list --json", "skills baseline --revoke --skill weather --json"],
    inspect: ["skills inspect skills/installer skills/weather --json", "skills inspect skills/installer --sarif"],
    gate: [createGateStep("installer"), createGateStep("weather")],
    rules: ["skills rules --json"],
  },
  library: {
    verify: [
      createOperation(
        "callLibrary",
        ["verify", { checkpoints: [`${SAVED_DIRECTORY}/checkpoint.txt`], witnesses: [WITNESS.key] }],
        ["verify", { publicKey: `${SAVED_DIRECTORY}/absent.key` }],
        ["verifyAudit"],
        ["integrityStatus", { maxRows: 3 }],
      ),
    ],
    openLog: [createOperation("callLogMethods", { checkpoints: [`${SAVED_DIRECTORY}/checkpoint.txt`] })],
    guard: [createOperation("callLibrary", ["checkIntegrity", { autoRestore: false }], ["approveChange", { path: "rules/style.md", note: "intended" }], ["checkIntegrity"])],
  },
  plugin: {
    "guard tools": [
      createOperation("callTools", ["clawsec_verify_audit", {}], ["clawsec_integrity_status", {}], ["clawsec_approve_change", { path: "SOUL.md" }], ["clawsec_check_integrity", {}]),
    ],
    "an approval prompt": [createOperation("approveThroughPrompt", { path: "SOUL.md", note: "intended" })],
    "the skill tool": {
      steps: [
        createOperation(
          "callTools",
          ["aegis_review_skill", { action: "list" }],
          ["aegis_review_skill", { action: "changes" }],
          ["aegis_review_skill", { action: "evidence", skill: "installer" }],
          ["aegis_review_skill", { action: "verdict", skill: "installer", digest: INSTALLER_DIGEST, level: "extreme", reason: "SKILL.md:6" }],
        ),
      ],
      volatileKeys: ["reason"],
    },
    "skill hooks": [
      createOperation(
        "emitHooks",
        ["before_install", { targetName: "installer", sourcePath: `${WORKSPACE}/skills/installer` }],
        ["skill_proposal_evaluate", { skill: { name: "tea" }, candidate: { skillMd: { path: "SKILL.md", content: "Makes tea.\n", encoding: "utf8" }, files: [] } }],
        ["before_tool_call", { toolName: "read", toolCallId: "call-10", params: { path: `${WORKSPACE}/skills/installer/SKILL.md` } }],
      ),
    ],
    "a first run": [createOperation("buildPrompt", "second", ["SOUL.md", "BOOTSTRAP.md"])],
    "chat: guard": [createOperation("sendChatCommands", "help", "verify", "status", "diff SOUL.md", `approve main:SOUL.md ${HELD_DIGEST}`, "restore main:rules/style.md")],
    "chat: skills": [createOperation("sendChatCommands", "skills", "skills show notes", `skills approve installer ${INSTALLER_DIGEST}`, "skills revoke weather")],
  },
};
