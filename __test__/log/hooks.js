// The signer's real hook handlers, registered with a fake host. The gateway tests cover the host itself.
import { createContext } from "../../plugin/context.js";
import { registerSigner } from "../../plugin/signer.js";

export function createHooks(pluginConfig = {}) {
  const [handlers, warnings] = [{}, []];
  const registerHook = (name, handler) => (handlers[name] = handler);
  registerSigner(createContext({ pluginConfig, config: {}, on: registerHook, registerService() {}, logger: { warn: (text) => warnings.push(text) } }));
  return { beforeToolCall: handlers.before_tool_call, afterToolCall: handlers.after_tool_call, warnings };
}
