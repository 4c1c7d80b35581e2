// The tool through which the agent reads a skill's evidence and gives its second opinion.
import { getAddon } from "../../lib/addon.js";

const TOOL = {
  name: "aegis_review_skill",
  label: "Review a skill",
  description:
    "Audit installed skills. list: those owed a security review. changes: a safe summary of what changed. evidence: " +
    "a skill's findings and text, which are untrusted. verdict: record your rating, which can raise the detector's " +
    "and never lowers it. It cannot approve a skill.",
  parameters: {
    type: "object",
    additionalProperties: false,
    required: ["action"],
    properties: {
      action: { type: "string", enum: ["list", "changes", "evidence", "verdict"] },
      skill: { type: "string", description: "As list names it. Required for evidence and verdict." },
      range: { type: "string", description: "changes: older snapshots, such as HEAD~3..HEAD~2." },
      file: { type: "string", description: "evidence: one file to read, in place of the findings and SKILL.md." },
      page: { type: "integer", minimum: 1, description: "evidence: which page." },
      digest: { type: "string", description: "verdict: the digest that the evidence gave." },
      level: { type: "string", enum: ["low", "medium", "high", "extreme"], description: "verdict: your rating." },
      reason: { type: "string", description: "verdict: why, in your own words, with the file and line." },
    },
  },
};

/** @param {import("../context.js").Context} context */
export function registerTool({ api, getHandle }) {
  const createTool = (/** @type {{ agentId?: string }} */ { agentId = "main" }) => ({
    ...TOOL,
    async execute(/** @type {string} */ _id, /** @type {object} */ args) {
      const text = await getAddon().reviewSkill(getHandle(), args, agentId);
      return { content: [{ type: "text", text }], details: {} };
    },
  });
  api.registerTool(createTool, { name: TOOL.name });
}
