// `aegis doctor`, `aegis init`, the settings' schema, and the conventions of the command line.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { getAddon } from "../../lib/addon.js";
import { openHandle } from "../../lib/handle.js";
import { appendEntries, runAegisJson } from "../log/helpers.js";
import { AEGIS, ROOT, createSandbox } from "../support/sandbox.js";
import { canRunProgram, requireLinuxTool } from "../support/tools.js";

const MANIFEST = fs.readFileSync(path.join(ROOT, "openclaw.plugin.json"), "utf8");
const ALERT_SETTINGS = { channel: "telegram", to: 1 };
const WORKSPACE_ONLY_POLICY = { workspaceOnly: true };

function writeConfig(sandbox, { settings, ...hostConfig } = {}) {
  const secureConfig = { tools: { exec: { mode: "ask" }, fs: WORKSPACE_ONLY_POLICY }, security: { installPolicy: { enabled: true } } };
  sandbox.writeSettings({ alerts: ALERT_SETTINGS, ...settings }, { ...secureConfig, ...hostConfig });
}

function findProblems(sandbox) {
  const { status, stdout, stderr } = sandbox.runAegis(["doctor", "--json"]);
  const problems = JSON.parse(stdout).checks?.flatMap(({ id, problems: checkProblems }) => checkProblems.map((problem) => ({ id, ...problem }))) ?? assert.fail(stderr);
  assert.equal(status, Number(problems.length > 0));
  return problems;
}

test("doctor distinguishes the reasons why the plugin is not running", () => {
  const sandbox = createSandbox();
  const getPluginFix = (config) => (writeConfig(sandbox, config), findProblems(sandbox).find(({ id }) => id === "plugin").fix);
  assert.match(getPluginFix(), /^openclaw plugins install/);
  sandbox.writeFile(".openclaw/extensions/aegis-signer/openclaw.plugin.json", MANIFEST);
  assert.match(getPluginFix(), /^npm run build --prefix .*extensions\/aegis-signer$/);
  sandbox.writeFile(`.openclaw/extensions/aegis-signer/aegis.${process.platform}-${process.arch}.node`, "");
  assert.match(getPluginFix({ plugins: { entries: { "aegis-signer": { enabled: false } } } }), /plugins enable/);
  assert.match(getPluginFix({ plugins: { allow: ["other"] } }), /plugins\.allow/);
  assert.match(getPluginFix(), /gateway restart/);
});

test("doctor finds each weakness alone, and nothing in a secure configuration", (t) => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  const service = new (getAddon().LogService)(openHandle({ stateDir: sandbox.state }));
  t.after(() => service.stop());
  const createAgentsConfig = (coderConfig) => ({ entries: { main: {}, coder: coderConfig } });
  for (const [expected, config] of [
    [[], {}],
    [[], { tools: { profile: "coding", alsoAllow: ["aegis-signer"], exec: { mode: "deny" }, fs: WORKSPACE_ONLY_POLICY } }],
    [[], { tools: {}, agents: { defaults: { sandbox: { mode: "all" } } } }],
    [[], { tools: { deny: ["group:runtime", "group:fs"] } }],
    [["holding"], { hooks: { internal: { enabled: false } } }],
    [["holding"], { settings: { guard: { selfApprove: true } } }],
    [["gate"], { security: {} }],
    [["gate"], { security: { installPolicy: { enabled: true, exec: { command: process.execPath, args: [sandbox.resolvePath("gone.js")] } } } }],
    [["skills"], { settings: { skills: { enabled: false } } }],
    [["log", "log"], { settings: { digests: "plain", recordStarts: false } }],
    [["alerts", "checkpoint"], { settings: { alerts: { channel: "", to: "" } } }],
    [["checkpoint"], { settings: { alerts: { ...ALERT_SETTINGS, dailyCheckpoint: false } } }],
    [["tools"], { agents: createAgentsConfig({ tools: { profile: "coding" } }) }],
    [["tools"], { settings: { alerts: ALERT_SETTINGS, inspectors: ["Main", "auditr"] } }],
    [["shell", "files"], { tools: {} }],
    [["files"], { agents: createAgentsConfig({ tools: { fs: { workspaceOnly: false } } }) }],
    [["shell"], { agents: createAgentsConfig({ tools: { exec: { mode: "full" } } }) }],
    [["runtime"], { agents: createAgentsConfig({ runtime: { type: "acp" } }) }],
  ]) {
    writeConfig(sandbox, config);
    const problems = findProblems(sandbox);
    assert.deepEqual(problems.map(({ id }) => id), expected, JSON.stringify(config));
    if (config.agents?.entries) assert.match(problems[0].message, /: coder$/);
  }
  writeConfig(sandbox);
  fs.chmodSync(sandbox.resolvePath(".openclaw/aegis/private.key"), 0o640);
  assert.match(findProblems(sandbox)[0].fix, /^chmod 600 /);
});

test("status says when changes cannot be held", () => {
  const sandbox = createSandbox();
  writeConfig(sandbox, { hooks: { internal: { enabled: false } } });
  assert.match(sandbox.runAegis(["status"]).stdout, /hooks\.internal\.enabled is false, so changes cannot be held/);
});

test("status and the report fail when the plugin is switched off", () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 1);
  writeConfig(sandbox, { plugins: { entries: { "aegis-signer": { enabled: false } } } });
  assert.equal(runAegisJson(sandbox, ["status"], 1).not_signing.is_fault, true);
  assert.equal(runAegisJson(sandbox, ["report", "--out", "report.html"], 1).verdict, "No. Calls are not being signed.");
});

test("init makes the keys once, and ends with what is protected and what to do next", () => {
  const sandbox = createSandbox();
  const { status, stdout } = sandbox.runAegis(["init"]);
  assert.equal(status, 0);
  assert.match(stdout, /Protected once a gateway runs the plugin:\n[^]*\nNext:\n +1\. .*not installed.*\n +fix: openclaw plugins install/);
  assert.ok(stdout.includes(runAegisJson(sandbox, ["init"]).status.key));
});

test("every setting has a type, a default, a label and help, and is in the manual", () => {
  const { configSchema, uiHints } = JSON.parse(MANIFEST);
  const configurationDoc = fs.readFileSync(path.join(ROOT, "docs/configuration.md"), "utf8");
  const listSettings = ({ properties }, prefix = "") =>
    Object.entries(properties ?? {}).flatMap(([name, schema]) => [[prefix + name, schema], ...listSettings(schema, `${name}.`)]);
  for (const [name, schema] of listSettings(configSchema)) {
    assert.ok(schema.type && "default" in schema && uiHints[name]?.label && uiHints[name].help, name);
    assert.ok(schema.properties || configurationDoc.includes(`| \`${name}\` |`), name);
  }
});

test("every command's help has an example, and the completions include it", () => {
  const sandbox = createSandbox();
  const completions = sandbox.runAegis(["completions", "bash"]).stdout;
  (function assertHelp(commandPath) {
    const { status, stdout } = sandbox.runAegis([...commandPath, "--help"]);
    assert.equal(status, 0);
    assert.match(stdout, /\nExamples?:\n.*aegis/, commandPath.join(" "));
    assert.ok(completions.includes(commandPath.at(-1) ?? "aegis"));
    const subcommands = stdout.match(/\nCommands:\n([^]*?)\n\n/)?.[1].match(/(?<=^ {2})[a-z][\w-]*/gm) ?? [];
    for (const subcommand of subcommands) if (subcommand !== "help") assertHelp([...commandPath, subcommand]);
  })([]);
});

const needsScript = requireLinuxTool("script", canRunProgram("script", ["--version"]));
test("colour and the progress bar are for a terminal only", needsScript, () => {
  const sandbox = createSandbox();
  appendEntries(sandbox, 4200);
  const env = { TERM: "xterm", NO_COLOR: undefined, CI: undefined };
  const verifyOnTerminal = (extraEnv) => sandbox.runProgram("script", ["-qec", `"${process.execPath}" "${AEGIS}" verify`, "/dev/null"], { env: { ...env, ...extraEnv } }).stdout;
  assert.ok(verifyOnTerminal().includes("Verifying") && verifyOnTerminal().includes("\x1b[32mOK"));
  assert.ok(!verifyOnTerminal({ NO_COLOR: "1" }).includes("\x1b[32m"));
  const { stdout, stderr } = sandbox.runAegis(["verify"], { env });
  assert.deepEqual([stdout, stderr], ["OK: 4200 entries verified\n", ""]);
});
