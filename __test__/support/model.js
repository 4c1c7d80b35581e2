// A scripted model behind OpenAI's chat-completions API, on loopback.
//
// A script is a list of steps, one for each assistant message:
//   { calls: [{ name, args, id?, rawArgs? }, ...] }   tool calls, made in parallel
//   { text }                                          the final answer
//   (request) => step                                 evaluated for each request; may be async
// The step served is the number of assistant messages after the script's marker, so sessions are independent.
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import http from "node:http";
import { json } from "node:stream/consumers";

const DEFAULT_STEP = { text: "done" };

/** A step that makes one tool call. */
export const callTool = (name, args = {}) => ({ calls: [{ name, args }] });

/** A step that calls a tool through Tool Search, as a model must for plugin tools. */
export const callSearchedTool = (id, args = {}) => callTool("tool_call", { id, args });

/** The text of a chat-completions message. */
export const getMessageText = ({ content }) =>
  typeof content === "string" ? content : (content ?? []).map((part) => part.text ?? "").join("\n");

export async function startModel() {
  const scripts = [];
  const requests = [];

  async function getNextStep(request) {
    const position = request.tools?.length ? findScriptPosition(request.messages) : undefined;
    if (!position) return DEFAULT_STEP;
    const script = scripts[position.script];
    script.requests.push(request);
    const step = script.steps[position.step] ?? DEFAULT_STEP;
    return typeof step === "function" ? step(request) : step;
  }

  const server = http.createServer(async (httpRequest, response) => {
    try {
      if (!httpRequest.url.endsWith("/chat/completions")) throw new Error(`unsupported route ${httpRequest.url}`);
      const request = await json(httpRequest);
      requests.push(request);
      writeCompletion(request, await getNextStep(request), response);
    } catch (error) {
      response.writeHead(400, { "content-type": "application/json" });
      response.end(JSON.stringify({ error: { message: String(error) } }));
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");

  return {
    url: `http://127.0.0.1:${server.address().port}/v1`,
    /** Every request body, oldest first. */
    requests,
    /** A user message, or a subagent's task, that contains `marker` runs `steps`; `requests` are the requests that they answered. */
    addScript(steps) {
      const script = { steps, marker: `[[script:${scripts.length}]]`, requests: [] };
      scripts.push(script);
      return script;
    },
    close() {
      server.close();
      server.closeAllConnections();
    },
  };
}

function findScriptPosition(messages) {
  for (let index = messages.length - 1; index >= 0; index--) {
    if (messages[index].role !== "user") continue;
    const text = getMessageText(messages[index]);
    // The host appends its own context as a user message, and quotes a subagent's task when it reports to the parent.
    // Neither may restart a script.
    if (text.includes("OPENCLAW_INTERNAL_CONTEXT")) continue;
    if (/^source: subagent$/m.test(text)) return undefined;
    const marker = [...text.matchAll(/\[\[script:(\d+)\]\]/g)].at(-1);
    if (!marker) continue;
    return { script: Number(marker[1]), step: messages.slice(index).filter(({ role }) => role === "assistant").length };
  }
  return undefined;
}

function writeCompletion(request, step, response) {
  const calls = step.calls?.map(({ id, name, args = {}, rawArgs }, index) => ({
    index,
    id: id ?? `call_${randomBytes(8).toString("hex")}`,
    type: "function",
    function: { name, arguments: rawArgs ?? JSON.stringify(args) },
  }));
  const message = { role: "assistant", content: step.text ?? null, tool_calls: calls };
  const finish_reason = calls ? "tool_calls" : "stop";
  const commonFields = { id: `cmpl-${randomBytes(6).toString("hex")}`, created: 0, model: request.model };
  const usage = { prompt_tokens: 1, completion_tokens: 1, total_tokens: 2 };

  if (!request.stream) {
    response.writeHead(200, { "content-type": "application/json" });
    response.end(JSON.stringify({ ...commonFields, object: "chat.completion", choices: [{ index: 0, message, finish_reason }], usage }));
    return;
  }
  response.writeHead(200, { "content-type": "text/event-stream" });
  const sendChunk = (chunk) => response.write(`data: ${JSON.stringify({ ...commonFields, object: "chat.completion.chunk", ...chunk })}\n\n`);
  sendChunk({ choices: [{ index: 0, delta: message, finish_reason: null }] });
  sendChunk({ choices: [{ index: 0, delta: {}, finish_reason }], usage });
  response.end("data: [DONE]\n\n");
}
