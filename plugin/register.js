import { requireBinary } from "../lib/addon.js";
import { registerCli } from "./cli.js";
import { createContext } from "./context.js";
import { registerGuard } from "./guard/register.js";
import { registerInspector } from "./inspector/register.js";
import { registerPage } from "./page.js";
import { registerSigner } from "./signer.js";
import { registerSkills } from "./skills/register.js";

/**
 * Hooks are registered in every mode, because the host sends an agent's turn to a `discovery` instance.
 * @param {any} api
 */
export function register(api) {
  const context = createContext(api);
  registerCli(context);
  if (api.registrationMode === "cli-metadata") return;
  requireBinary(api.rootDir);
  registerSigner(context);
  registerInspector(context);
  registerGuard(context);
  registerSkills(context);
  registerPage(context);
}
