// The page, the witness client, key rotation and `aegis doctor`, with a real gateway running.
import assert from "node:assert/strict";
import net from "node:net";
import { after, before, test } from "node:test";
import { runAegisJson } from "../log/helpers.js";
import { createWitness, isWitnessInstalled, needsWitness } from "../log/witness.js";
import { launchBrowser, needsChromium } from "../report/browser.js";
import { callTool, createHost, waitUntil } from "../support/gateway.js";
import { listenOnLoopback } from "../support/loopback.js";

const PAGE_PATH = "/plugins/aegis-signer/report";
const unresponsiveServer = net.createServer((socket) => socket.unref()).unref();
const cleanupCallbacks = [];
const suiteContext = { after: (callback) => cleanupCallbacks.push(callback) };
let host, witness;

before(async () => {
  host = await createHost({ install: "unpack" });
  if (isWitnessInstalled) {
    witness = await createWitness(suiteContext, host);
    runAegisJson(host, ["init"]);
    witness.trustLog(runAegisJson(host, ["key", "show"]).verifier_key);
    await witness.start();
    const slowWitness = { url: `http://127.0.0.1:${await listenOnLoopback(unresponsiveServer)}`, key: (await createWitness(suiteContext, host, "slow")).settings.key };
    host.patchSettings({ witnesses: [witness.settings, slowWitness] });
  }
  await host.start();
});
after(() => Promise.all([host?.close(), ...cleanupCallbacks.map((callback) => callback())]));

const runExecTurn = (command) => host.runTurn([callTool("exec", { command }), { text: "Done." }]);
const getStatus = () => JSON.parse(host.runAegis(["status", "--json"]).stdout);
const fetchPage = () =>
  waitUntil("the page", async () => {
    const html = await (await fetch(host.url + PAGE_PATH, { headers: { authorization: `Bearer ${host.token}` } })).text();
    return !html.includes("Verifying the log") && html;
  });

test("doctor detects the running plugin, and a fix that it gives works", async () => {
  const getDoctorProblems = (id) => runAegisJson(host, ["doctor"], 1).checks.find((check) => check.id === id).problems;
  await waitUntil("the plugin's service", () => getDoctorProblems("plugin").length === 0, { intervalMs: 250 });
  assert.match(getDoctorProblems("shell")[0].fix, /^openclaw config set tools\.exec\.mode ask/);
  const dryRuns = ["alerts", "files"].map((id) => {
    const [, ...fixArgs] = getDoctorProblems(id)[0].fix.replaceAll("'", "").split(" ");
    return host.runOpenclaw([...fixArgs, "--dry-run"]);
  });
  for (const { status, stderr } of await Promise.all(dryRuns)) assert.equal(status, 0, stderr);
});

test("growth is cosigned in the background, while a witness that never answers delays no call", needsWitness, async () => {
  await runExecTurn("echo one");
  const lastEntry = host.readEntries().findLast((entry) => entry.kind === "tool");
  await waitUntil("the cosignature", () => getStatus().witnesses[0].cosigned > lastEntry.seq, { intervalMs: 250 });
  await waitUntil("the slow witness's failure", () => /timeout/.test(getStatus().witnesses[1].problem?.message), { intervalMs: 250 });
  await waitUntil("the host's warning", () => /witness slow.* has not cosigned/.test(host.getHostLog()));
  assert.equal(host.runAegis(["verify", "--witness", witness.settings.key]).status, 0);
});

test("the key rotates under a running gateway, and old calls still replay", async () => {
  const { sessionKey } = await runExecTurn("echo before");
  const firstKey = host.writeFile("first.key", host.readFile(host.publicKey));
  const { entry } = runAegisJson(host, ["key", "rotate"]);
  await runExecTurn("echo after");
  assert.ok(host.readEntries().some(({ seq, kind }) => kind === "tool" && seq > entry));
  for (const key of [firstKey, host.publicKey]) assert.equal(runAegisJson(host, ["verify", key]).ok, true);
  const replay = host.runAegis(["replay", host.writeFile("transcript.json", JSON.stringify(await host.getTranscript(sessionKey)))]);
  assert.equal(replay.status, 0, replay.stdout + replay.stderr);
  assert.match(replay.stdout, /^OK: 1 of 1 call matched/);
});

test("the page is behind the gateway's authentication, and follows the log", async () => {
  assert.equal((await fetch(host.url + PAGE_PATH)).status, 401);
  assert.doesNotMatch(await fetchPage(), /exit 7/);
  await runExecTurn("exit 7");
  assert.match(await fetchPage(), /exit 7/);
});

test("the Control UI shows it as a tab", needsChromium, async (t) => {
  const browser = await launchBrowser();
  t.after(() => browser.close());
  const tab = await browser.newPage({ viewport: { width: 1280, height: 900 } });
  tab.setDefaultTimeout(120_000);
  await tab.goto(`${host.url}/plugin?plugin=aegis-signer&id=report#token=${host.token}`);
  const verdictElement = tab.frameLocator(`iframe[src*="${PAGE_PATH}"]`).locator(".answer");
  assert.match(await verdictElement.innerText(), /^(Yes|Not yet)\./);
  if (process.env.AEGIS_TEST_KEEP) await tab.screenshot({ path: host.resolvePath("tab.png") });
});

test("an edit to the log shows on the page", async () => {
  await fetchPage();
  host.writeFile(host.log, host.readFile(host.log).replace('"exit_code":7', '"exit_code":0'));
  assert.match(await fetchPage(), /No\. The log has been tampered with/);
});
