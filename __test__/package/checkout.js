// Copies of the working tree, and the environment in which the package tests build them.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import { ROOT, createSandbox } from "../support/sandbox.js";

export const BINARY = `aegis.${process.platform}-${process.arch}.node`;
export const BUILD_TIMEOUT_MS = 1_200_000;

const runGit = (cwd, ...args) => execFileSync("git", args, { cwd, encoding: "utf8" });

/** Lists the files that a commit of the working tree would contain. */
export function listSourceFiles() {
  const files = runGit(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0");
  return files.filter((file) => file && fs.existsSync(path.join(ROOT, file)));
}

/** Commits the working tree's source files to a new repository in `directory`, and returns `directory`. */
export function createCheckout(directory) {
  for (const file of listSourceFiles()) fs.cpSync(path.join(ROOT, file), path.join(directory, file), { verbatimSymlinks: true });
  runGit(directory, "init", "--quiet");
  runGit(directory, "add", "--all");
  runGit(directory, "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false", "commit", "-qm", "test");
  return directory;
}

/** Returns an environment for npm that is offline and has the real home directory, where Rust is installed. */
export function createNpmEnv(sandbox) {
  return { ...process.env, NODE_TEST_CONTEXT: undefined, npm_config_cache: sandbox.resolvePath("npm-cache"), npm_config_offline: "true" };
}

/**
 * Extends `createNpmEnv` with a new Cargo target directory for a debug build. It starts with the dependencies that this
 * checkout has compiled, and without the workspace's crates, so that the build must compile the installed source.
 */
export function createBuildEnv(sandbox) {
  const targetDirectory = createSandbox().home;
  const debugDirectory = path.join(process.env.CARGO_BUILD_BUILD_DIR, "debug");
  const isDependencyOutput = (file) => !path.basename(file).includes("aegis");
  for (const name of [".fingerprint", "build", "deps"]) {
    const source = path.join(debugDirectory, name);
    if (!fs.existsSync(source)) continue;
    fs.cpSync(source, path.join(targetDirectory, "debug", name), { recursive: true, preserveTimestamps: true, filter: isDependencyOutput });
  }
  const cargoEnv = { CARGO_TARGET_DIR: targetDirectory, CARGO_BUILD_BUILD_DIR: targetDirectory, CARGO_INCREMENTAL: "0" };
  return { ...createNpmEnv(sandbox), ...cargoEnv, AEGIS_PROFILE: "debug", AEGIS_PREBUILT: "" };
}
