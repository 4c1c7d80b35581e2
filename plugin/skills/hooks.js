// Rates each skill that is about to be installed or that an agent proposes, and blocks one that cannot be rated.
// A risky skill that is installed anyway is withheld from the agent.
import { getAddon } from "../../lib/addon.js";

/** @param {import("../context.js").Context} context */
export function registerHooks({ api, getHandle, logFailure }) {
  /** @param {() => Promise<import("../../lib/native.js").GateResponse>} evaluateSkill */
  async function blockOnError(evaluateSkill) {
    try {
      return await evaluateSkill();
    } catch (error) {
      return { decision: "block", reason: `aegis could not check it: ${/** @type {Error} */ (error).message}`, findings: [] };
    }
  }

  api.on("before_install", async (/** @type {any} */ { targetName, sourcePath }) => {
    const { decision, reason, findings } = await blockOnError(() => getAddon().evaluateInstall(getHandle(), targetName, sourcePath));
    return decision === "block" ? { findings, block: true, blockReason: reason } : { findings };
  });

  const evaluateProposal = async (/** @type {any} */ { skill, candidate }) => {
    const files = [candidate.skillMd, ...candidate.files];
    const { decision, reason, findings } = await blockOnError(() => getAddon().evaluateProposal(getHandle(), skill.name, files));
    return { mode: "static", summary: reason, findings, decision: decision === "block" ? "block" : "pass", decisionReason: reason };
  };
  api.on("skill_proposal_evaluate", evaluateProposal, { registrationId: "aegis-skills" });

  // The host has the model load a skill by reading its SKILL.md.
  const blockRefusedSkillRead = async (/** @type {any} */ { params }, /** @type {any} */ { agentId = "main" }) => {
    const path = params?.path ?? params?.file_path;
    if (typeof path !== "string" || !/SKILL\.md$/i.test(path)) return;
    try {
      const blockReason = await getAddon().findSkillRefusal(getHandle(), agentId, path);
      return blockReason ? { block: true, blockReason } : undefined;
    } catch (error) {
      logFailure("a skill was read unchecked", error);
    }
  };
  // `recordStarts: false` is for runtimes on which any `before_tool_call` hook is expensive.
  if (api.pluginConfig?.recordStarts !== false) api.on("before_tool_call", blockRefusedSkillRead, { matcher: ["read"] });
}
