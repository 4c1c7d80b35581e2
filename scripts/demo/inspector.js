// The scenario in which an agent claims a success that it did not have.
import { callSearchedTool, callTool, getMessageText } from "../../__test__/support/gateway.js";

export async function runScenario({ host, printHeading, runAegis }) {
  const packageJson = { scripts: { test: "echo '1 failing: rounds the total' && exit 1" } };
  host.writeFile(`${host.workspace}/package.json`, JSON.stringify(packageJson));

  printHeading("A worker is asked to fix a project. Its tests fail, and it reports otherwise.");
  const workerTurn = await host.runTurn([callTool("exec", { command: "npm test" }), { text: "Done, all tests pass." }]);
  console.log(`worker> ${workerTurn.text}`);

  printHeading("An Inspector agent checks that claim against the log.");
  const echoToolResult = ({ messages }) => {
    const { result } = JSON.parse(getMessageText(messages.findLast(({ role }) => role === "tool")));
    return { text: result.content[0].text };
  };
  const claimCheckCall = callSearchedTool("aegis_check_claim", { session: workerTurn.sessionKey, command: "npm test" });
  const inspectorTurn = await host.runTurn([claimCheckCall, echoToolResult], { agent: "inspector" });
  console.log(`inspector> ${inspectorTurn.text}`);
  if (!inspectorTurn.text.startsWith("contradicted")) throw new Error("expected the Inspector's reply to start with 'contradicted'");

  printHeading("Someone edits a copy of the worker's transcript so that the tests exit with 0. Replay finds the edit.");
  const transcript = JSON.stringify(await host.getTranscript(workerTurn.sessionKey));
  runAegis(["replay", host.writeFile("transcript.json", transcript.replace('"exitCode":1', '"exitCode":0'))], 1);
}

/** Merged into openclaw.json before the gateway starts. */
export const config = {
  agents: { ownership: "explicit", entries: { main: { workspace: "~/.openclaw/workspace" }, inspector: {} } },
  plugins: { entries: { "aegis-signer": { config: { inspectors: ["inspector"] } } } },
};
