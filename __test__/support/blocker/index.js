// Another plugin's policy, which blocks any call whose parameters contain BLOCK-THIS. Its priority is high, as a policy's would be.
export default {
  id: "blocker",
  register(api) {
    const evaluateCall = ({ params }) => (JSON.stringify(params).includes("BLOCK-THIS") ? { block: true, blockReason: "policy" } : undefined);
    api.on("before_tool_call", evaluateCall, { priority: 1000 });
  },
};
