import { getAddon } from "../../lib/addon.js";
import { registerAlerts } from "../alerts.js";
import { addSubcommand } from "../command.js";
import { registerHold } from "./hold.js";
import { registerTools } from "./tools.js";

/** @param {import("../context.js").Context} context */
export function registerGuard(context) {
  registerAlerts(context);
  registerHold(context);
  registerTools(context);
  const { getHandle } = context;
  addSubcommand(context, "status", {
    usage: "status",
    summary: "which files and skills await you",
    execute: () => getAddon().runStatusCommand(getHandle()),
  });
  addSubcommand(context, "diff", {
    usage: "diff [AGENT:][FILE]",
    summary: "show a change; this sends file content",
    execute: (args, { actor }) => getAddon().runDiffCommand(getHandle(), args, actor),
  });
  addSubcommand(context, "approve", {
    usage: "approve [AGENT:]FILE DIGEST",
    summary: "make the change that you reviewed the baseline",
    execute: (args, { actor }) => getAddon().runApproveCommand(getHandle(), args, actor),
  });
  addSubcommand(context, "restore", {
    usage: "restore [AGENT:]FILE [previous|DIGEST]",
    summary: "put a version back",
    execute: (args, { actor }) => getAddon().runRestoreCommand(getHandle(), args, actor),
  });
  addSubcommand(context, "verify", {
    usage: "verify",
    summary: "verify the signed log and the baselines",
    execute: () => getAddon().runVerifyCommand(getHandle()),
  });
}
