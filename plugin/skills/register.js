import { getAddon } from "../../lib/addon.js";
import { addSubcommand } from "../command.js";
import { registerHooks } from "./hooks.js";
import { registerTool } from "./tool.js";
import { registerWatch } from "./watch.js";

/** @param {import("../context.js").Context} context */
export function registerSkills(context) {
  if (context.api.pluginConfig?.skills?.enabled === false) return;
  registerWatch(context);
  registerHooks(context);
  registerTool(context);
  addSubcommand(context, "skills", {
    usage: "skills [show|diff|approve|revoke SKILL]",
    summary: "which skills await you; diff sends their content",
    execute: (args, { actor }) => getAddon().runSkillsCommand(context.getHandle(), args, actor),
  });
}
