// Gives the model approved text in place of held changes, and runs the watcher.
import { getAddon } from "../../lib/addon.js";
import { getProcessGlobal } from "../context.js";

/** @typedef {{ name: string, path: string, content?: string, missing: boolean }} BootstrapFile */

/** The files to withhold if the addon fails: the restore-mode files of the default policy. */
const INSTRUCTION_FILES = new Set(["SOUL.md", "AGENTS.md"]);

/** @param {import("../context.js").Context} context */
export function registerHold(context) {
  const { api } = context;
  const watchers = getProcessGlobal("guard-watchers", () => new Set());
  /** @type {import("../../lib/native.js").GuardService | undefined} */
  let service;
  const getService = () => (service ??= new (getAddon().GuardService)(context.getHandle()));

  // The thread runs even when the guard is disabled, to send an alert about that.
  api.registerService({
    id: "aegis-guard",
    start() {
      try {
        getService().startWatcher();
        watchers.add(getService);
      } catch (error) {
        context.logFailure("failed to start the guard's watcher", error);
      }
    },
    stop() {
      watchers.delete(getService);
      service?.stopWatcher();
    },
  });
  if (api.pluginConfig?.guard?.enabled === false) return;

  const onBootstrap = async (/** @type {any} */ { context: turn }) => {
    try {
      turn.bootstrapFiles = await filterBootstrapFiles(context, getService(), turn);
    } catch (error) {
      context.logFailure("instruction files are withheld, because they cannot be checked", error);
      turn.bootstrapFiles = turn.bootstrapFiles.filter((/** @type {BootstrapFile} */ file) => !INSTRUCTION_FILES.has(file.name));
    }
  };
  api.registerHook("agent:bootstrap", onBootstrap, { name: "aegis-guard", description: "Holds unapproved instructions back" });

  // `openclaw agent --local` starts no service.
  context.callListeners.push(({ phase }) => {
    if (phase !== "end" || watchers.size > 0) return;
    getService()
      .checkWorkspaces()
      .catch((error) => context.logFailure("the guarded files could not be checked", error));
  });
}

/**
 * @param {import("../context.js").Context} context
 * @param {import("../../lib/native.js").GuardService} service
 * @param {{ workspaceDir: string, agentId?: string, sessionId?: string, cfg?: unknown, bootstrapFiles: BootstrapFile[] }} turn
 * @returns {Promise<BootstrapFile[]>}
 */
async function filterBootstrapFiles({ api }, service, { workspaceDir, agentId, sessionId, cfg, bootstrapFiles }) {
  const turn = {
    workspace: agentId ? api.runtime.agent.resolveAgentWorkspaceDir(cfg ?? api.config, agentId) : workspaceDir,
    sourceDirectory: workspaceDir,
    session: sessionId ?? "",
    // An earlier hook may have added values of any type.
    files: bootstrapFiles.map(({ path, content }) => ({ path: String(path), content: content?.toString() })),
  };
  if (service.isClean(turn)) return bootstrapFiles;
  const replacements = await service.filterFiles(turn);
  // The host caches its own objects, so they are copied and never changed.
  return bootstrapFiles.map((file) => {
    const replacement = replacements.find(({ path }) => path === file.path);
    return replacement ? { ...file, content: replacement.content, missing: replacement.content === undefined } : file;
  });
}
