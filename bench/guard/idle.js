// Measures the CPU time of the guard's threads in an otherwise idle process, then edits the file argv[2], and prints both.
import fs from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { getAddon } from "../../lib/addon.js";
import { openHandle } from "../../lib/handle.js";
import { timeFunction } from "../measure.js";

const TWO_RESCAN_INTERVALS_MS = 120_000;

const guard = new (getAddon().GuardService)(openHandle({}));
guard.startWatcher();
// V8 collects garbage a few seconds after the process becomes idle.
await sleep(20_000);
const idleTimes = await timeFunction(() => sleep(TWO_RESCAN_INTERVALS_MS));
const editedAt = Date.now();
fs.writeFileSync(process.argv[2], "changed\n");
await sleep(3000);
guard.stopWatcher();
console.log(JSON.stringify({ ...idleTimes, editedAt }));
