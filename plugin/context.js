import { getAddon } from "../lib/addon.js";
import { openHandle } from "../lib/handle.js";

/** @typedef {import("../lib/handle.js").Handle} Handle */

/**
 * A tool call that has just been signed. `seq` is null while its entry is queued because the disk is full or the log is locked.
 * @typedef {{ phase: "start" | "end", seq: number | null, event: any, hookContext: any }} SignedCall
 */

/**
 * The argument of every `register*` function.
 * @typedef {object} Context
 * @property {any} api the host's plugin API
 * @property {() => Handle} getHandle opens the handle on first use
 * @property {Array<(call: SignedCall) => void>} callListeners called after each call's entry is written
 * @property {(message: string, error: unknown) => void} logFailure writes a failure to the host's log
 */

/**
 * One gateway evaluates this module many times, so state that must outlive an evaluation lives on `globalThis`.
 * @template T
 * @param {string} name
 * @param {() => T} createValue
 * @returns {T}
 */
export function getProcessGlobal(name, createValue) {
  const globals = /** @type {Record<symbol, T>} */ (/** @type {unknown} */ (globalThis));
  return (globals[Symbol.for(`aegis-signer.${name}`)] ??= createValue());
}

/**
 * @param {any} logger
 * @param {string} message
 */
function logWarning(logger, message) {
  try {
    logger.warn(`aegis: ${message}`);
  } catch {
    // The host has disposed of the instance that this logger belongs to.
    console.error(`aegis: ${message}`);
  }
}

/**
 * Instances with the same build and settings use one handle, and so one writer and one set of descriptors.
 * @param {any} api
 */
function getSharedHandle(api) {
  const cache = getProcessGlobal("handle", () => /** @type {{ logger?: any, build?: object, settings?: string, handle?: Handle }} */ ({}));
  const overrides = { ...api.pluginConfig, host: api.config };
  const settings = JSON.stringify(overrides);
  cache.logger = api.logger;
  if (!cache.handle || cache.build !== getAddon() || cache.settings !== settings) {
    cache.handle = openHandle(overrides, (message) => logWarning(cache.logger, message));
    Object.assign(cache, { build: getAddon(), settings });
  }
  return cache.handle;
}

/**
 * @param {any} api
 * @returns {Context}
 */
export function createContext(api) {
  /** @type {Handle | undefined} */
  let handle;
  return {
    api,
    getHandle: () => (handle ??= getSharedHandle(api)),
    callListeners: [],
    logFailure: (message, error) => logWarning(api.logger, `${message}: ${error instanceof Error ? error.message : error}`),
  };
}
