// How the addon validates the options that a caller of the library passes.
import assert from "node:assert/strict";
import { test } from "node:test";
import { approveChange, checkIntegrity, openLog, verify } from "../index.js";
import { createSandbox } from "./support/sandbox.js";

test("an invalid option fails with AEGIS_INVALID, and the message names it", async () => {
  const stateDir = createSandbox().state;
  const cases = [
    [verify, "publicKey", 5],
    [verify, "checkpoint", ["a misspelled option"]],
    [verify, "checkpoints", null],
    [verify, "witnesses", ["not a key"]],
    [checkIntegrity, "maxRows", -1],
    [checkIntegrity, "autoRestore", "no"],
    [approveChange, "digest", "not hex"],
    [openLog, "stateDir", 5],
    [openLog, "auditLogPath", 5],
  ];
  for (const [libraryFunction, name, value] of cases) {
    await assert.rejects(async () => libraryFunction({ stateDir, [name]: value }), { code: "AEGIS_INVALID", message: new RegExp(`(option \`|setting )${name}\\b`) });
  }
});

test("options that contain a cycle fail with AEGIS_INVALID", async () => {
  const checkpoints = [];
  checkpoints.push(checkpoints);
  await assert.rejects(verify({ stateDir: createSandbox().state, checkpoints }), { code: "AEGIS_INVALID" });
});

test("an undefined or null path option is ignored", async () => {
  const stateDir = createSandbox().state;
  const log = openLog({ stateDir });
  log.append({ tool: "lookup" });
  await log.flush();
  assert.equal((await verify({ stateDir, publicKey: null, log: undefined })).ok, true);
});
