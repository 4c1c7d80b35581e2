// A client for the test gateway's WebSocket RPC. `openclaw gateway call` would start the whole CLI for each request.
import { waitUntil } from "./sandbox.js";

const PROTOCOL_VERSION = 4;

/** `caps` are the client's capabilities; "approvals" makes it an approver. */
export async function connectRpc({ port, token, caps = [], scopes = ["admin", "read", "write", "approvals"] }) {
  const socket = new WebSocket(`ws://127.0.0.1:${port}`);
  const pendingRequests = new Map();
  const events = [];
  let lastId = 0;
  let isClosed = false;

  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (message.type === "event") events.push(message);
    else if (message.ok) pendingRequests.get(message.id)?.resolve(message.payload);
    else pendingRequests.get(message.id)?.reject(new Error(JSON.stringify(message.error)));
  };
  socket.onclose = socket.onerror = () => {
    isClosed = true;
    for (const { reject } of pendingRequests.values()) reject(new Error("the gateway closed the connection"));
  };

  function call(method, params = {}) {
    if (isClosed) return Promise.reject(new Error("the gateway closed the connection"));
    const id = String(++lastId);
    socket.send(JSON.stringify({ type: "req", id, method, params }));
    return new Promise((resolve, reject) => pendingRequests.set(id, { resolve, reject })).finally(() => pendingRequests.delete(id));
  }

  /** Waits for an event `name` whose payload satisfies `predicate`, removes the oldest from `events`, and returns its payload. */
  async function waitForEvent(name, predicate = () => true) {
    const dequeueEvent = () => {
      const index = events.findIndex((message) => message.event === name && predicate(message.payload));
      if (index < 0 && isClosed) throw new Error(`the gateway closed the connection before ${name}`);
      return index >= 0 && events.splice(index, 1)[0];
    };
    return (await waitUntil(`the event ${name}`, dequeueEvent, { timeoutMs: 300_000, intervalMs: 25 })).payload;
  }

  await waitForEvent("connect.challenge");
  const connectResponse = await call("connect", {
    minProtocol: PROTOCOL_VERSION,
    maxProtocol: PROTOCOL_VERSION,
    client: { id: "gateway-client", version: "0", platform: process.platform, mode: "backend" },
    role: "operator",
    scopes: scopes.map((scope) => `operator.${scope}`),
    caps,
    auth: { token },
  });
  return { hello: connectResponse, call, waitForEvent, events, close: () => socket.close() };
}
