import { getAddon } from "./addon.js";

/**
 * @typedef {import("./native.js").Handle} Handle
 * @typedef {ConstructorParameters<typeof import("./native.js").Handle>[0]} Overrides
 */

const HAS_EXIT_LISTENER = Symbol.for("aegis-signer.has-exit-listener");

/**
 * Opens a handle on a state directory. Entries appended through it are checkpointed when the process exits.
 * @param {Overrides} overrides `stateDir`, `host` and any plugin settings
 * @param {(message: string) => void} [onWarning]
 */
export function openHandle(overrides, onWarning = emitWarning) {
  const native = getAddon();
  if (!(HAS_EXIT_LISTENER in native)) {
    Reflect.set(native, HAS_EXIT_LISTENER, true);
    process.on("exit", () => {
      for (const warning of native.flushLogsAtExit()) console.error(`aegis: ${warning}`);
    });
  }
  return new native.Handle(overrides, onWarning);
}

/** @param {string} message */
function emitWarning(message) {
  process.emitWarning(message, "AegisWarning");
}
