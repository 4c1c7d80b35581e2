// A real C2SP witness on loopback: aics-witness from PyPI, installed once in the tests' cache.
import assert from "node:assert/strict";
import { once } from "node:events";
import net from "node:net";
import { installPythonPackage } from "../support/python.js";
import { listenOnLoopback } from "../support/loopback.js";
import { waitUntil } from "../support/sandbox.js";

const { resolveProgram, testOptions } = installPythonPackage("aics-witness==0.1.0");
const WITNESS_PROGRAM = resolveProgram("aics-witness");

export const isWitnessInstalled = WITNESS_PROGRAM !== undefined;
export const needsWitness = testOptions;

/** Initializes a witness without starting it. `settings` is its entry for the plugin's `witnesses`. */
export async function createWitness(t, sandbox, name = "witness") {
  const portProbe = net.createServer();
  const address = `127.0.0.1:${await listenOnLoopback(portProbe)}`;
  await once(portProbe.close(), "close");
  const env = { AICS_WITNESS_CONFIG: sandbox.resolvePath(name, "witness.json") };
  function runWitnessCommand(...args) {
    const { status, stdout, stderr } = sandbox.runProgram(WITNESS_PROGRAM, args, { env });
    assert.equal(status, 0, stderr);
    return stdout;
  }
  const [key] = runWitnessCommand("init", "--name", `${name}.example/w1`).match(/\w+\.example\/w1\+\S+/);
  let server;
  const stopServer = () => server?.kill("SIGKILL") && server.done;
  t.after(stopServer);
  return {
    settings: { url: `http://${address}`, key },
    trustLog: (verifierKey) => runWitnessCommand("add-log", "--origin", verifierKey.split("+")[0], "--vkey", verifierKey),
    stop: stopServer,
    async start() {
      await stopServer();
      server = sandbox.spawnProgram(WITNESS_PROGRAM, ["serve", "--listen", address], { env });
      await waitUntil("the witness", () => fetch(`http://${address}/healthz`).then((response) => response.ok, () => false));
    },
  };
}
