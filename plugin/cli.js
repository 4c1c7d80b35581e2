// `openclaw aegis ...` is the `aegis` command line, with access to the host's transcripts.
import { runCli } from "../lib/cli.js";
import { TranscriptStore } from "./inspector/store.js";

const COMMAND = { name: "aegis", description: "Verify and inspect the signed log", hasSubcommands: true };

/**
 * @param {import("./context.js").Context} context
 * @param {TranscriptStore} [store]
 */
export function registerCli({ api }, store = new TranscriptStore(api)) {
  /** @param {any} cli */
  function registerCommand({ program }) {
    const command = program.command(COMMAND.name).description(COMMAND.description);
    command.helpOption(false).allowUnknownOption().argument("[arguments...]").passThroughOptions();
    command.action(async (/** @type {string[]} */ args) => {
      try {
        const transcript = await readHostTranscript(args, store);
        process.exitCode = await runCli(args, { ...api.pluginConfig, host: api.config }, transcript);
      } catch (error) {
        console.error(`aegis: ${/** @type {Error} */ (error).message}`);
        process.exitCode = 2;
      }
    });
  }
  // `machineOutput` keeps the host's own messages out of standard output, in every format.
  api.registerCli(registerCommand, { descriptors: [{ ...COMMAND, machineOutput: () => true }] });
}

/**
 * The command line cannot call back into the host, so `replay --session KEY` has its transcript read beforehand.
 * @param {string[]} args
 * @param {TranscriptStore} store
 * @returns {Promise<import("../lib/native.js").HostTranscript | undefined>}
 */
async function readHostTranscript(args, store) {
  const { parseArgs } = await import("node:util");
  const { values, positionals } = parseArgs({ args, strict: false, options: { session: { type: "string" } } });
  if (positionals.join() !== "replay" || typeof values.session !== "string") return undefined;
  const sessionKey = TranscriptStore.normalizeKey(values.session);
  const conversation = store.findConversation(sessionKey);
  const pages = conversation ? await store.readTranscript(conversation) : [];
  return { sessionKey, sessionId: conversation?.sessionId, events: pages.join("") };
}
