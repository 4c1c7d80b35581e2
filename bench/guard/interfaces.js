// Each operation through each interface that has it, at three sizes. The plugin's handlers run in a fake host.
import { createHash } from "node:crypto";
import fs from "node:fs";
import path from "node:path";
import { AEGIS } from "../../__test__/support/sandbox.js";
import { importTool } from "../../__test__/support/tools.js";
import { approveChange, checkIntegrity, integrityStatus, verifyAudit } from "../../index.js";
import { createContext } from "../../plugin/context.js";
import { registerGuard } from "../../plugin/guard/register.js";
import { fillLog } from "../log/events.js";
import { createLimitRow, runRounds, saveMeasurements, timeFunction, timeProcess } from "../measure.js";
import { createWorkspace, generateText, generateTypicalFiles, TYPICAL_FILE_SIZES } from "./workspaces.js";

const { Client } = await importTool("@modelcontextprotocol/client");
const { StdioClientTransport } = await importTool("@modelcontextprotocol/client/stdio");

const generateNotes = () => Array.from({ length: 63 }, (_, index) => [`notes/${index}.md`, generateText(4000)]);
const SIZES = {
  small: { generateFiles: () => [["SOUL.md", generateText(200)]], entryCount: 0 },
  typical: { generateFiles: generateTypicalFiles, entryCount: 2000 },
  large: {
    generateFiles: () => [...generateTypicalFiles(10), ...generateNotes()],
    entryCount: 20_000,
    targets: [{ pattern: "**/*.md", mode: "alert" }, ...["SOUL.md", "AGENTS.md"].map((path) => ({ path, mode: "restore" }))],
  },
};
const OPERATIONS = ["start", "check", "status", "diff", "approve", "restore", "verify"];
/** Each run of these operations is preceded by a change that has not been detected yet. */
const OPERATIONS_ON_DRIFT = ["diff", "approve", "restore"];

/** Prints and saves the time of each operation, and returns the row for the event loop's target. */
export async function measureInterfaces() {
  const resultsBySize = {};
  for (const [sizeName, size] of Object.entries(SIZES)) resultsBySize[sizeName] = await measureOperationTimes(size);
  const getMaxBlockedMs = (timesByOperation) => Math.max(...Object.values(timesByOperation).map(({ blockedMs }) => blockedMs));
  const formatMs = (timeMs) => (Number.isFinite(timeMs) ? Number(timeMs.toPrecision(2)) : "");
  const printRow = (cells) => console.log(`| ${cells.join(" | ")} |`);

  const header = ["Interface", "Input", ...OPERATIONS, "event loop"];
  console.log("\n## Guard, in ms. Small: 1 file and no log. Typical: 7 files and 2,000 entries. Large: 70 files and 20,000 entries\n");
  printRow(header);
  printRow(header.map(() => "---"));
  for (const interfaceName of Object.keys(resultsBySize.typical)) {
    for (const [sizeName, { [interfaceName]: timesByOperation }] of Object.entries(resultsBySize)) {
      const timesMs = [...OPERATIONS.map((name) => timesByOperation[name]?.wallMs), getMaxBlockedMs(timesByOperation)];
      printRow([interfaceName, sizeName, ...timesMs.map(formatMs)]);
      const measurements = Object.entries(timesByOperation).map(([name, { wallMs }]) => ({ name, value: wallMs, unit: "ms" }));
      saveMeasurements(`Guard, ${interfaceName}, ${sizeName} input`, measurements);
    }
  }
  const gatewayBlockedMs = ["turn hook", "agent tool", "/aegis"].map((interfaceName) => getMaxBlockedMs(resultsBySize.typical[interfaceName]));
  return [createLimitRow("Longest block of the gateway's event loop, typical input", Math.max(...gatewayBlockedMs), 5)];
}

async function measureOperationTimes({ generateFiles, entryCount, targets }) {
  const sandbox = createWorkspace(generateFiles(), targets);
  await fillLog(sandbox.state, entryCount);
  sandbox.timeGuard(["init"]);
  const soulFile = path.join(sandbox.workspace, "SOUL.md");
  function modifySoulFile() {
    fs.appendFileSync(soulFile, generateText(64));
    return createHash("sha256").update(fs.readFileSync(soulFile)).digest("hex");
  }
  const client = await connectMcpClient(sandbox);
  const operationsByInterface = { ...createPluginOperations(sandbox), library: createLibraryOperations(sandbox), aegis: createCliOperations(sandbox), "aegis mcp": createMcpOperations(sandbox, client) };
  const results = {};
  for (const [interfaceName, operations] of Object.entries(operationsByInterface)) {
    results[interfaceName] = {};
    for (const [name, operation] of Object.entries(operations)) {
      const runOperation = () => operation(OPERATIONS_ON_DRIFT.includes(name) ? modifySoulFile() : undefined);
      results[interfaceName][name] = (await runRounds({ runOperation })).runOperation;
      await checkIntegrity({ workspace: sandbox.workspace, stateDir: sandbox.state });
    }
  }
  await client.close();
  return results;
}

/** Times `operation` and matches its result against `expected`. `blockedMs`, its total time on the event loop, bounds any one block. */
const createTimedOperation = (expected, operation) => async (digest) => {
  await new Promise(setImmediate);
  const startUtilization = performance.eventLoopUtilization();
  let result;
  const { wallMs } = await timeFunction(async () => (result = await operation(digest)));
  const blockedMs = performance.eventLoopUtilization(startUtilization).active;
  if (!expected.test(JSON.stringify(result))) throw new Error(`expected ${expected}, got ${JSON.stringify(result)}`);
  return { wallMs, blockedMs };
};

/** Returns the operations of the four `clawsec_*` tools, invoked through `callTool`. */
function createToolOperations(callTool, createOperation = createTimedOperation) {
  return {
    check: createOperation(/"drift_detected":false/, () => callTool("check_integrity", {})),
    status: createOperation(/baseline_sha/, () => callTool("integrity_status", {})),
    approve: createOperation(/approved_by/, () => callTool("approve_change", { path: "SOUL.md" })),
    restore: createOperation(/"restored":1/, () => callTool("check_integrity", {})),
    verify: createOperation(/"valid":true/, () => callTool("verify_audit", {})),
  };
}

function createLibraryOperations(sandbox) {
  const functionsByTool = { check_integrity: checkIntegrity, integrity_status: integrityStatus, approve_change: approveChange, verify_audit: verifyAudit };
  return createToolOperations((name, args) => functionsByTool[name]({ ...args, workspace: sandbox.workspace, stateDir: sandbox.state }));
}

function createCliOperations(sandbox) {
  const createCommand = (...args) => () => sandbox.timeGuard(args);
  return {
    start: () => timeProcess(process.execPath, ["-e", ""]),
    check: createCommand("check"),
    status: createCommand("status"),
    diff: createCommand("diff"),
    approve: (digest) => sandbox.timeGuard(["approve", "--digest", digest]),
    restore: createCommand("restore"),
    verify: createCommand("verify-audit"),
  };
}

async function connectMcpClient(sandbox) {
  const client = new Client({ name: "bench", version: "0" }, { capabilities: { elicitation: { form: {} } } });
  client.setRequestHandler("elicitation/create", async () => ({ action: "accept", content: { approve: true } }));
  await client.connect(new StdioClientTransport({ command: process.execPath, args: [AEGIS, "mcp", "--workspace", sandbox.workspace], env: sandbox.env }));
  return client;
}

function createMcpOperations(sandbox, client) {
  const callTool = async (name, args) => JSON.parse((await client.callTool({ name: `clawsec_${name}`, arguments: args })).content[0].text);
  const createOutOfProcessOperation = (expected, operation) => async () => ({ wallMs: (await createTimedOperation(expected, operation)()).wallMs });
  async function timeStartup() {
    let newClient;
    const startupTimes = await timeFunction(async () => (newClient = await connectMcpClient(sandbox)));
    await newClient.close();
    return startupTimes;
  }
  return { start: timeStartup, ...createToolOperations(callTool, createOutOfProcessOperation) };
}

function createPluginOperations(sandbox) {
  const [handlers, agentContext] = [{}, { agentId: "main" }];
  const api = {
    config: {},
    pluginConfig: { stateDir: sandbox.state },
    logger: console,
    runtime: { agent: { resolveAgentWorkspaceDir: () => sandbox.workspace } },
    registerService() {},
    registerHook: (name, handler) => (handlers[name] = handler),
    on: (name, handler) => (handlers[name] = handler),
    registerTool: (createTool, { name }) => (handlers[name] = createTool(agentContext).execute),
    registerCommand: ({ name, handler }) => (handlers[name] = handler),
  };
  registerGuard(createContext(api));

  const createTurnOperation = (expected) => () => {
    const existingFiles = Object.keys(TYPICAL_FILE_SIZES).map((name) => path.join(sandbox.workspace, name)).filter((file) => fs.existsSync(file));
    const context = { ...agentContext, workspaceDir: sandbox.workspace, bootstrapFiles: existingFiles.map((file) => ({ path: file, content: sandbox.readFile(file) })) };
    return createTimedOperation(expected, () => handlers["agent:bootstrap"]({ context }).then(() => context.bootstrapFiles))();
  };
  async function callTool(name, params) {
    const toolName = `clawsec_${name}`;
    (await handlers.before_tool_call({ toolName, params }, agentContext))?.requireApproval.onResolution("allow-once");
    return (await handlers[toolName]("id", params)).details;
  }
  const createChatOperation = (expected, buildArgs) => createTimedOperation(expected, (digest) => handlers.aegis({ args: buildArgs(digest), channel: "bench" }));
  return {
    // A turn that detects a change computes its diff.
    "turn hook": { check: createTurnOperation(/^(?!.*AEGIS)/), diff: createTurnOperation(/awaits the owner/) },
    "agent tool": createToolOperations(callTool),
    "/aegis": {
      status: createChatOperation(/all as approved/, () => "status"),
      diff: createChatOperation(/```diff/, () => "diff"),
      approve: createChatOperation(/Approved/, (digest) => `approve SOUL.md ${digest}`),
      restore: createChatOperation(/Restored/, () => "restore SOUL.md"),
      verify: createChatOperation(/OK: /, () => "verify"),
    },
  };
}
