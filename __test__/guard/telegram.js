// The subset of Telegram's Bot API that the host uses, on loopback.
import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

export const OWNER = 1001;
export const GUEST = 1002;
const BOT_USER = { id: 123456, is_bot: true, first_name: "bot", username: "test_bot" };

export async function startTelegram() {
  const updates = [];
  let lastId = 0;
  const createMessage = (from, chat, text) => ({ message_id: ++lastId, date: Math.floor(Date.now() / 1000), from, chat: { id: chat, type: "private" }, text });

  const methods = {
    getMe: () => BOT_USER,
    getWebhookInfo: () => ({ url: "" }),
    async getUpdates() {
      for (let pollCount = 0; pollCount < 15 && updates.length === 0; pollCount++) await sleep(20);
      return updates.splice(0);
    },
    sendMessage(body) {
      if (telegram.isDown) throw new Error("Bad Request: not now");
      telegram.sentMessages.push({ to: Number(body.chat_id), text: body.text });
      return createMessage(BOT_USER, Number(body.chat_id), body.text);
    },
  };
  const server = http.createServer(async (request, response) => {
    response.setHeader("content-type", "application/json");
    try {
      const body = JSON.parse((await text(request)) || "{}");
      response.end(JSON.stringify({ ok: true, result: (await methods[request.url.split("/").at(-1)]?.(body)) ?? true }));
    } catch (error) {
      response.writeHead(400).end(JSON.stringify({ ok: false, error_code: 400, description: error.message }));
    }
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");

  const telegram = {
    /** The messages that the bot has sent, as `{ to, text }`. */
    sentMessages: [],
    isDown: false,
    /** Merged into openclaw.json. */
    config: {
      channels: {
        telegram: {
          enabled: true,
          botToken: `${BOT_USER.id}:throwaway`,
          apiRoot: `http://127.0.0.1:${server.address().port}`,
          dmPolicy: "allowlist",
          allowFrom: [String(OWNER), String(GUEST)],
        },
      },
      commands: { ownerAllowFrom: [`telegram:${OWNER}`] },
    },
    sendCommand(user, text) {
      const entities = [{ type: "bot_command", offset: 0, length: text.split(" ")[0].length }];
      updates.push({ update_id: ++lastId, message: { ...createMessage({ id: user, is_bot: false, first_name: "user" }, user, text), entities } });
    },
    close: () => server.close().closeAllConnections(),
  };
  return telegram;
}
