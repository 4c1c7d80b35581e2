// Usage: node bundle.js OUTPUT_DIRECTORY
// Writes the MCP SDK as one file, with its licences. As a dependency it would need a registry at install time, and the
// host would copy its thousand files at every load of the plugin.
import fs from "node:fs";
import path from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const toolsDirectory = path.dirname(fileURLToPath(import.meta.url));
const outputDirectory = path.resolve(process.argv[2]);

const { metafile } = await build({
  absWorkingDir: toolsDirectory,
  entryPoints: ["mcp-sdk.js"],
  outdir: outputDirectory,
  alias: { "@modelcontextprotocol/server/_shims": "./mcp-shims.js" },
  bundle: true,
  format: "esm",
  platform: "node",
  target: "node20",
  metafile: true,
});

const packages = Object.keys(metafile.inputs).flatMap((file) => /^node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(file)?.[1] ?? []);
const licenses = [...new Set(packages)].map((name) => {
  return `# ${name}\n\n${fs.readFileSync(path.join(toolsDirectory, "node_modules", name, "LICENSE"), "utf8")}`;
});
fs.writeFileSync(path.join(outputDirectory, "LICENSES.txt"), licenses.join("\n"));
