import { Follower } from "./follower.js";
import { TranscriptStore } from "./store.js";
import { registerTools } from "./tools.js";

/**
 * @param {import("../context.js").Context} context
 * @param {TranscriptStore} [store]
 */
export function registerInspector(context, store = new TranscriptStore(context.api)) {
  const follower = new Follower(context, store);
  /** @type {(event: any, hookContext: any) => void} */
  const onMessageWrite = (event, hookContext) => follower.expectMessage(event?.message, hookContext ?? {});
  // Lowest priority, so that the message includes other plugins' changes.
  context.api.on("before_message_write", onMessageWrite, { priority: -1_000_000 });
  context.api.on("gateway_stop", () => follower.waitUntilIdle());
  registerTools(context, store, follower);
}
