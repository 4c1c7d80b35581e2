import { once } from "node:events";

/** Starts a server on a free port of loopback, and resolves to the port. */
export async function listenOnLoopback(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return server.address().port;
}
