import { getAddon } from "./addon.js";

/**
 * Runs the `aegis` command line.
 * @param {string[]} args
 * @param {import("./handle.js").Overrides} [overrides] the host's configuration and the plugin's settings
 * @param {import("./native.js").HostTranscript} [transcript] for `replay --session`
 * @returns {Promise<number>} the exit code
 */
export async function runCli(args, overrides = {}, transcript) {
  try {
    if (args[0] === "mcp" && !args.includes("--help") && !args.includes("-h")) {
      return await (await import("./mcp.js")).serveMcp(args.slice(1));
    }
    return getAddon().runCli(args, overrides, transcript);
  } catch (error) {
    console.error(`aegis: ${/** @type {Error} */ (error).message}`);
    return 2;
  }
}
