// `/aegis`, the owner's chat command. The host answers it without a model turn.

/**
 * @typedef {object} Subcommand
 * @property {string} usage what follows `/aegis`, such as `diff [FILE]`
 * @property {string} summary
 * @property {(args: string, chat: { actor: string }) => Promise<string>} execute returns the reply, in
 *   Markdown. `actor` names the channel and not the sender, whose id may be a phone number.
 */

/** @type {WeakMap<object, Map<string, Subcommand>>} */
const subcommandsByContext = new WeakMap();

/**
 * Adds `/aegis NAME`. The first call for a plugin instance registers the command itself.
 * @param {import("./context.js").Context} context
 * @param {string} name
 * @param {Subcommand} subcommand
 */
export function addSubcommand(context, name, subcommand) {
  const subcommands = subcommandsByContext.get(context) ?? registerCommand(context);
  subcommands.set(name, subcommand);
}

/** @param {import("./context.js").Context} context */
function registerCommand(context) {
  /** @type {Map<string, Subcommand>} */
  const subcommands = new Map();
  subcommandsByContext.set(context, subcommands);
  context.api.registerCommand({
    name: "aegis",
    description: "Review and decide changes to your agents",
    acceptsArgs: true,
    requiredScopes: ["operator.admin"],
    handler: async (/** @type {any} */ chat) => ({ text: await dispatchSubcommand(subcommands, chat) }),
  });
  return subcommands;
}

/**
 * @param {Map<string, Subcommand>} subcommands
 * @param {{ args?: string, channel: string }} chat
 */
async function dispatchSubcommand(subcommands, chat) {
  const input = chat.args?.trim() || "status";
  const [name = ""] = input.split(/\s/, 1);
  const subcommand = subcommands.get(name.toLowerCase());
  if (!subcommand) return [...subcommands.values()].map(({ usage, summary }) => `\`/aegis ${usage}\`: ${summary}`).join("\n");
  try {
    const actor = `owner via ${chat.channel}`;
    return await subcommand.execute(input.slice(name.length).trim(), { actor });
  } catch (error) {
    // A message can quote a name that an agent chose.
    return `Not done: \`${String(/** @type {Error} */ (error).message).replace(/[`\s]+/g, " ")}\``;
  }
}
