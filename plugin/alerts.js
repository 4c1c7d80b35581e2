// Delivers the outbox to the owner's chat, with no model turn.
import { getAddon } from "../lib/addon.js";

const INITIAL_RETRY_DELAY_MS = 2_000;
/** The maximum delay between retries, and the polling interval for an outbox that emits no events. */
const MAX_DELAY_MS = 300_000;
const SEND_TIMEOUT_MS = 120_000;

/** @param {import("./context.js").Context} context */
export function registerAlerts(context) {
  /** @type {Promise<(() => void) | void> | undefined} */
  let startup;
  context.api.registerService({
    id: "aegis-alerts",
    start() {
      startup = startDelivery(context).catch((error) => context.logFailure("failed to start alert delivery", error));
    },
    stop: async () => (await startup)?.(),
  });
}

/**
 * @param {import("./context.js").Context} context
 * @returns {Promise<(() => void) | void>} a function that stops delivery
 */
async function startDelivery(context) {
  const outboxDirectory = await getAddon().openOutbox(context.getHandle());
  if (!outboxDirectory) {
    context.api.logger.warn("aegis: nobody is told of changes; set alerts.channel and alerts.to");
    return;
  }
  const { watch } = await import("node:fs");
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  let failureCount = 0;
  let isSending = false;
  let hasPendingEvent = false;
  let isStopped = false;

  async function drainOutbox() {
    clearTimeout(timer);
    isSending = true;
    hasPendingEvent = false;
    try {
      while (!isStopped && (await deliverNextMessage(context)));
      failureCount = 0;
    } catch (error) {
      failureCount += 1;
      context.logFailure("an alert was not delivered and will be retried", error);
      await getAddon()
        .recordDeliveryFailure(context.getHandle(), error instanceof Error ? error.message : String(error))
        .catch((cause) => context.logFailure("failed to record the delivery failure for `aegis doctor`", cause));
    }
    isSending = false;
    const delayMs = failureCount ? INITIAL_RETRY_DELAY_MS * 2 ** (failureCount - 1) : hasPendingEvent ? 0 : Infinity;
    if (!isStopped) timer = setTimeout(drainOutbox, Math.min(delayMs, MAX_DELAY_MS)).unref();
  }

  void drainOutbox();
  /** @type {import("node:fs").FSWatcher | undefined} */
  let watcher;
  const logWatchFailure = (/** @type {unknown} */ error) => context.logFailure("failed to watch the outbox, so alerts may be minutes late", error);
  try {
    watcher = watch(outboxDirectory, { persistent: false }, () => (isSending ? (hasPendingEvent = true) : drainOutbox())).on("error", logWatchFailure);
  } catch (error) {
    logWatchFailure(error);
  }
  return () => {
    isStopped = true;
    clearTimeout(timer);
    watcher?.close();
  };
}

/**
 * @param {import("./context.js").Context} context
 * @returns {Promise<boolean>} false if the outbox is empty
 */
async function deliverNextMessage({ api, getHandle }) {
  const delivery = await getAddon().readNextDelivery(getHandle());
  if (!delivery) return false;
  const { channel, to, accountId, threadId, text, ids } = delivery;
  const adapter = await api.runtime.channel.outbound.loadAdapter(channel);
  if (!adapter?.sendText) throw new Error(`the host has no channel "${channel}"; correct alerts.channel`);
  const route = { to: String(to), accountId, threadId };
  await new Promise((resolve, reject) => {
    setTimeout(reject, SEND_TIMEOUT_MS, new Error(`${channel} did not respond within ${SEND_TIMEOUT_MS} ms`)).unref();
    adapter.sendText({ cfg: api.config, text, ...route }).then(resolve, reject);
  });
  await getAddon().recordDelivery(getHandle(), ids);
  return true;
}
