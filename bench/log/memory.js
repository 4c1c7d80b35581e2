// Run with --expose-gc: prints the process's memory after each 20,000 calls through the plugin's hooks, in conversations
// of 50 calls, eight concurrently, with a reload every ten rounds. The fake host's transcripts are cleared after each round.
import { createExecCall, createFakeHost } from "../../__test__/inspector/host.js";
import { createSandbox } from "../../__test__/support/sandbox.js";

const host = createFakeHost(createSandbox());
const calls = Array.from({ length: 50 }, (_, index) => createExecCall(`echo ${index}`));
const residentMiB = [];
for (let round = 1; round <= 250; round++) {
  await Promise.all(Array.from({ length: 8 }, () => host.simulateRun(host.openSession(), calls)));
  host.sessions.clear();
  if (round % 10 === 0) host.loadPlugin();
  if (round % 50 > 0) continue;
  globalThis.gc();
  residentMiB.push(process.memoryUsage.rss() / 2 ** 20);
}
if (host.warnings.length > 0) throw new Error(host.warnings[0]);
console.log(JSON.stringify(residentMiB));
