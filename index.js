// The plugin entry (default export) and the library (named exports).
import { register } from "./plugin/register.js";

export * from "./lib/guard.js";
export * from "./lib/log.js";

export default { id: "aegis-signer", register };
