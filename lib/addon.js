// Loads the native addon. The host evaluates many copies of this package in one process, each in a temporary directory,
// and they all share the first copy's addon.
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

// Importing it would load Node's streams too, which is 3 ms of every command.
const { closeSync, existsSync, fstatSync, openSync, readSync } = /** @type {typeof import("node:fs")} */ (createRequire(import.meta.url)("node:fs"));

const PLATFORM = `${process.platform}-${process.arch}`;
const PACKAGE_DIRECTORY = dirname(dirname(fileURLToPath(import.meta.url)));
const BINARY_PATH = join(PACKAGE_DIRECTORY, `aegis.${PLATFORM}.node`);

/** The first page of a library holds the linker's digest of it: the build id on Linux and the UUID on macOS. */
const HEADER_BYTES = 4096;

let installDirectory = PACKAGE_DIRECTORY;

/** @typedef {typeof import("./native.js")} Addon */

/** @type {Addon | undefined} */
let cachedAddon;

/** Returns the addon's exports, and loads it on first use. */
export function getAddon() {
  return (cachedAddon ??= loadAddon());
}

/**
 * Throws if the binary does not exist. Does not load it.
 * @param {string} [directory] the package's install directory, which this and later error messages name
 */
export function requireBinary(directory = installDirectory) {
  installDirectory = directory;
  if (!existsSync(BINARY_PATH)) throw createLoadError(`has no binary for ${PLATFORM}`);
}

function loadAddon() {
  requireBinary();
  const globals = /** @type {Record<symbol, Map<string, unknown>>} */ (/** @type {unknown} */ (globalThis));
  const addonsByBuildId = (globals[Symbol.for("aegis-signer.addons")] ??= new Map());
  try {
    const buildId = readBuildId(BINARY_PATH);
    if (!addonsByBuildId.has(buildId)) {
      const module = { exports: {} };
      process.dlopen(module, BINARY_PATH);
      addonsByBuildId.set(buildId, module.exports);
    }
    return /** @type {Addon} */ (addonsByBuildId.get(buildId));
  } catch (error) {
    throw createLoadError(`cannot load its binary for ${PLATFORM} (${/** @type {Error} */ (error).message})`);
  }
}

/**
 * Returns an id that is the same for every copy of a build and changes on an upgrade, unlike a path or a file time.
 * @param {string} file
 */
function readBuildId(file) {
  const descriptor = openSync(file, "r");
  try {
    const header = Buffer.alloc(HEADER_BYTES);
    readSync(descriptor, header);
    return `${fstatSync(descriptor).size}:${header.toString("latin1")}`;
  } finally {
    closeSync(descriptor);
  }
}

/** @param {string} reason */
function createLoadError(reason) {
  const quotedDirectory = process.platform === "win32" ? `"${installDirectory}"` : `'${installDirectory.replaceAll("'", "'\\''")}'`;
  const message =
    `openclaw-aegis-signer ${reason}, so nothing is signed, guarded or verified. ` +
    `Build it (needs Rust 1.94 or later), then restart the gateway: npm run build --prefix ${quotedDirectory}`;
  return Object.assign(new Error(message), { code: "AEGIS_NO_BINARY" });
}
