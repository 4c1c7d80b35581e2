// Wrote snapshots/ with the release build of commit 32cc3ec, and refuses to run on other sources.
//
// NEVER RECORD THE SNAPSHOTS WITH A LATER BUILD. When an output changes on purpose, edit its snapshot by hand in the same
// commit, so that the diff shows what users' scripts will see.
import assert from "node:assert/strict";
import fs from "node:fs";
import { assertReleasedSources, lockFixture, runAegisExpectingExit, unpackFixture } from "./fixture.js";
import { SCENARIOS } from "./scenarios.js";
import { captureScenario, getSnapshotUrl } from "./snapshot.js";

/** Resolves to each command below `parent` that has no subcommands, according to `--help`. */
async function listCommands(parent = "") {
  const section = /^Commands:\n((?: .*\n)+)/m.exec(await runAegisExpectingExit(`${parent}--help`))?.[1];
  if (!section) return [parent];
  const names = section.match(/(?<=^ {2})\S+/gm).filter((name) => name !== "help");
  return (await Promise.all(names.map((name) => listCommands(`${parent}${name} `)))).flat();
}

assertReleasedSources();
const unlockFixture = await lockFixture();
try {
  unpackFixture();
  const commands = await listCommands();
  const recordedSteps = [];
  for (const [groupName, scenarios] of Object.entries(SCENARIOS)) {
    const snapshots = {};
    for (const [name, scenario] of Object.entries(scenarios)) snapshots[name] = await captureScenario(scenario);
    recordedSteps.push(...Object.values(snapshots).flat().map(({ step }) => step));
    fs.writeFileSync(getSnapshotUrl(groupName), `${JSON.stringify(snapshots, null, 1)}\n`);
  }
  const isRecorded = (command) => recordedSteps.some((step) => step.startsWith(`aegis ${command}`) && step.endsWith("--json"));
  assert.deepEqual(commands.filter((command) => !isRecorded(command)), [], "these commands have no scenario");
} finally {
  unlockFixture();
}
