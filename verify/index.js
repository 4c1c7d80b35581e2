// node verify PUBLIC_KEY LOG: the same check as `aegis verify`.
import { runCli } from "../lib/cli.js";

process.exitCode = await runCli(["verify", ...process.argv.slice(2)]);
