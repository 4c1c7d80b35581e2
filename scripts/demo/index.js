// `npm run demo`: a real gateway and a scripted model in a temporary home directory, then the log,
// its verification and a forgery.
//
// Every other file in this directory is a scenario that runs while the gateway is up. It exports
// `async function runScenario({ host, printHeading, runAegis })`, and optionally `config`, which is merged into
// openclaw.json before the gateway starts.
import fs from "node:fs";
import path from "node:path";
import { styleText } from "node:util";
import { callTool, createHost } from "../../__test__/support/gateway.js";
import { AEGIS, ROOT } from "../../__test__/support/sandbox.js";

const printHeading = (text) => console.log(`\n${styleText("bold", text)}`);

const scenarioFiles = fs.readdirSync(import.meta.dirname).filter((name) => name !== "index.js");
const scenarios = await Promise.all(scenarioFiles.map((file) => import(`./${file}`)));

printHeading("Installing the plugin in a throwaway OpenClaw and starting its gateway. This takes about half a minute.");
const host = await createHost();

/** Runs `program` and prints the command and its output. Throws if the exit code is not `expectedStatus`. */
function runAndPrintCommand(displayName, program, args, expectedStatus) {
  const abbreviateHome = (text) => text.replaceAll(host.home, "~");
  console.log(styleText("cyan", abbreviateHome(`$ ${displayName} ${args.join(" ")}`)));
  const result = host.runProgram(process.execPath, [program, ...args]);
  console.log(abbreviateHome(result.stdout + result.stderr).trimEnd());
  if (result.status !== expectedStatus) throw new Error(`expected exit code ${expectedStatus}, got ${result.status}`);
  return result;
}
const runAegis = (args, expectedStatus = 0) => runAndPrintCommand("aegis", AEGIS, args, expectedStatus);
const runVerify = (expectedStatus) => runAndPrintCommand("node verify", path.join(ROOT, "verify"), [host.publicKey, host.log], expectedStatus);

try {
  for (const scenario of scenarios) host.patchConfig(scenario.config ?? {});
  await host.start();

  printHeading("The agent writes a note, reads it back and runs a backup, which fails.");
  const { text } = await host.runTurn([
    callTool("write", { path: "note.txt", content: "Water the plants.\n" }),
    callTool("read", { path: "note.txt" }),
    callTool("exec", { command: "echo 'backup: disk full'; exit 3" }),
    { text: "I saved the note, but the backup failed." },
  ]);
  console.log(`agent> ${text}`);

  printHeading("Each call was signed as it started and as it ended.");
  runAegis(["log"]);

  for (const scenario of scenarios) await scenario.runScenario({ host, printHeading, runAegis });
  await host.stop();

  printHeading("Anyone with the public key can check the log.");
  runVerify(0);

  const failedEntry = host.readEntries().find(({ outcome }) => outcome === "exit");
  printHeading(`Now someone edits entry ${failedEntry.seq} so that the backup seems to have worked.`);
  host.writeFile(host.log, host.readFile(host.log).replace('"outcome":"exit"', '"outcome":"ok"'));
  runVerify(1);
} finally {
  await host.close();
}
