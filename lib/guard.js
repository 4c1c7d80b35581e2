// The guard's library functions. guard.d.ts documents them.
import { getAddon } from "./addon.js";
import { openHandle } from "./handle.js";

/** @type {typeof import("../index.js").checkIntegrity} */
export const checkIntegrity = async (options) => getAddon().checkIntegrity(...toArguments(options));

/** @type {typeof import("../index.js").approveChange} */
export const approveChange = async (options) => getAddon().approveChange(...toArguments(options));

/** @type {typeof import("../index.js").integrityStatus} */
export const integrityStatus = async (options) => getAddon().getIntegrityStatus(...toArguments(options));

/** @type {typeof import("../index.js").verifyAudit} */
export const verifyAudit = async (options) => getAddon().verifyAudit(...toArguments(options));

/**
 * @param {import("../index.js").GuardOptions & { digest?: string }} [options]
 * @returns {Parameters<import("./guard-tools.js").Tool["execute"]>}
 */
function toArguments({ workspace = ".", stateDir, actor = "library", maxRows, digest, ...args } = {}) {
  return [getHandle(stateDir), { workspace, actor, authority: "shell", maxRows, digest }, args];
}

/** @type {{ key: string, handle: import("./handle.js").Handle } | undefined} */
let cache;

/**
 * Caches the last handle, because opening a log costs more than a check does.
 * @param {string} [stateDir]
 */
function getHandle(stateDir) {
  const key = JSON.stringify([stateDir, process.env.OPENCLAW_STATE_DIR, process.cwd()]);
  if (cache?.key !== key) cache = { key, handle: openHandle({ stateDir }) };
  return cache.handle;
}
