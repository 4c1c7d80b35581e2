// Runs every shell command of the README in a new checkout and a new home directory.
import assert from "node:assert/strict";
import fs from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { callTool, createHost } from "../support/gateway.js";
import { ROOT } from "../support/sandbox.js";
import { createBuildEnv, createCheckout, listSourceFiles } from "./checkout.js";

const README = fs.readFileSync(path.join(ROOT, "README.md"), "utf8");
const [installCommands, ...laterBlocks] = [...README.matchAll(/```sh\n([^]*?)```/g)].map(([, block]) =>
  block.trim().split("\n").map((line) => line.replace(/\s+#.*/, "")),
);

test("the README's commands work", async (t) => {
  const host = await createHost({ install: false });
  t.after(() => host.close());
  const checkout = createCheckout(host.resolvePath("checkout"));
  const npmPrefix = host.resolvePath("global");
  const npmEnv = { ...createBuildEnv(host), npm_config_prefix: npmPrefix };

  // `npm test` would run this file again, so the checkout has a single test, and the command selects that test's suite.
  for (const file of listSourceFiles().filter((name) => name.endsWith(".test.js"))) fs.rmSync(path.join(checkout, file));
  host.writeFile("checkout/__test__/addon.test.js", `
    import { test } from "node:test";
    import { getAddon } from "../lib/addon.js";
    test("the addon loads", () => void getAddon());`);

  let output = "";
  async function runCommand(command) {
    // The real command calls the system's service manager, and the harness starts the host with no network.
    if (command === "openclaw gateway restart") return host.restart();
    const [program, ...args] = command.replace(" ./", ` ${checkout}/`).split(" ");
    const env = program === "npm" ? npmEnv : { PATH: `${npmPrefix}/bin:${process.env.PATH}` };
    const script = command === "npm test" ? `${command} node` : command;
    const { status, stdout, stderr } = await (program === "openclaw"
      ? host.runOpenclaw(args)
      : host.spawnProgram("sh", ["-c", script], { cwd: checkout, env }).done);
    assert.equal(status, 0, `${command}\n${stdout}${stderr}`);
    output += stdout;
  }

  for (const command of installCommands) await runCommand(command);
  await host.runTurn([callTool("exec", { command: "echo hi" }), { text: "Done." }]);
  for (const command of laterBlocks.flat()) await runCommand(command);

  const [usageOutput, developmentOutput] = output.split(/^> \S+ demo$/m);
  assert.match(usageOutput, /Protected:[^]*Chain +OK[^]*exec +ok[^]*Wrote report\.html\. Can I trust my agents\? Yes\.[^]*\nOK: \d+ entries verified/);
  await t.test("the demo verifies a real turn's log, and then catches an edit", () => {
    assert.match(developmentOutput, /^OK: \d+ entries verified.*someone edits entry \d+.*\$ node verify.*edited/ms);
  });
  await t.test("npm test runs a test on the addon", () => assert.match(developmentOutput, /✔ the addon loads/));
});
