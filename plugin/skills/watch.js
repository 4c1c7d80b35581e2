// Runs the thread that watches every skill root.
import path from "node:path";
import { getAddon } from "../../lib/addon.js";

/** @param {import("../context.js").Context} context */
export function registerWatch(context) {
  const { api } = context;
  /** @type {import("../../lib/native.js").SkillService | undefined} */
  let service;
  /** @type {string} */
  let stateDir;
  api.registerService({
    id: "aegis-skills",
    start(/** @type {{ stateDir: string }} */ serviceContext) {
      try {
        stateDir = serviceContext.stateDir;
        service = new (getAddon().SkillService)(context.getHandle(), process.argv[1] ?? "");
      } catch (error) {
        context.logFailure("skills are not watched", error);
      }
    },
    stop: () => service?.stop(),
  });

  // The host also loads skills from the directory that a session works in. Its own sandboxes hold only copies.
  const onBootstrap = (/** @type {{ context: { workspaceDir?: string } }} */ { context: { workspaceDir } }) => {
    if (workspaceDir && !workspaceDir.startsWith(stateDir + path.sep)) service?.addSessionDirectory(workspaceDir);
  };
  api.registerHook("agent:bootstrap", onBootstrap, { name: "aegis-skills", description: "Audits a session's own skills" });
}
