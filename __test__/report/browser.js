// Headless Chromium, found on PATH, that loads only the URLs that a test opens.
import { spawnSync } from "node:child_process";
import { importTool, requireTool } from "../support/tools.js";

const CHROMIUM_PATH = spawnSync("sh", ["-c", "command -v chromium || command -v chromium-browser"], { encoding: "utf8" }).stdout.trim();

export const needsChromium = requireTool("chromium", CHROMIUM_PATH !== "");

export async function launchBrowser() {
  const { chromium } = await importTool("playwright-core");
  return chromium.launch({ executablePath: CHROMIUM_PATH, args: ["--disable-gpu", "--disable-quic"] });
}
