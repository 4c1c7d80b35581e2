// Connects the host's hook and store to the addon's follower, which signs each call in the form in which it was stored.
import { getAddon } from "../../lib/addon.js";
import { getProcessGlobal } from "../context.js";
import { TranscriptStore } from "./store.js";

/** The fields by which the addon identifies a message. Omitting the others avoids copying its text and images. */
const IDENTIFYING_FIELDS = ["role", "timestamp", "customType", "content", "type", "id", "toolCallId", "toolName", "details", "result", "isError"];

/**
 * @typedef {{ completion: Promise<void>, isQueued: boolean, retryTimer?: NodeJS.Timeout }} ReadQueue
 * @typedef {{ native: import("../../lib/native.js").Follower, readQueues: Map<string, ReadQueue> }} State
 */

export class Follower {
  #context;
  #store;
  /** One state for each build of the addon. It outlives a reload of the plugin. */
  #states = getProcessGlobal("transcript-followers", () => /** @type {Map<unknown, State>} */ (new Map()));
  #lastFailure = "";

  /**
   * @param {import("../context.js").Context} context
   * @param {TranscriptStore} store
   */
  constructor(context, store) {
    this.#context = context;
    this.#store = store;
  }

  /**
   * @param {any} message the message that the host is about to store
   * @param {{ sessionKey?: string, agentId?: string }} hookContext
   */
  expectMessage(message, { sessionKey, agentId }) {
    if (!sessionKey) return;
    try {
      const messageJson = JSON.stringify(message, IDENTIFYING_FIELDS);
      if (this.#state.native.expectMessage(TranscriptStore.normalizeKey(sessionKey, agentId), messageJson)) void this.#scheduleRead(sessionKey, agentId);
    } catch (error) {
      this.#logFailure(error);
    }
  }

  /**
   * Reads and signs the pending messages, and resolves to the start cursors of the recent runs.
   * @param {import("./store.js").Conversation} conversation
   */
  async signPendingMessages({ sessionKey, agentId }) {
    await this.#scheduleRead(sessionKey, agentId);
    return this.#state.native.getRunStarts(TranscriptStore.normalizeKey(sessionKey, agentId));
  }

  async waitUntilIdle() {
    await Promise.all([...this.#states.values()].flatMap(({ readQueues }) => [...readQueues.values()].map(({ completion }) => completion)));
  }

  get #state() {
    const state = this.#states.get(getAddon()) ?? { native: new (getAddon().Follower)(), readQueues: new Map() };
    this.#states.set(getAddon(), state);
    return state;
  }

  /**
   * One conversation has one read at a time, and at most one more queued.
   * @param {string} sessionKey
   * @param {string} [agentId]
   */
  #scheduleRead(sessionKey, agentId) {
    const key = TranscriptStore.normalizeKey(sessionKey, agentId);
    const { native, readQueues } = this.#state;
    const queue = readQueues.get(key) ?? { completion: Promise.resolve(), isQueued: false };
    if (queue.isQueued) return queue.completion;
    readQueues.set(key, queue);
    queue.isQueued = true;
    const runQueuedRead = async () => {
      queue.isQueued = false;
      await this.#signNewEvents(key, sessionKey, agentId).catch((error) => this.#logFailure(error));
      clearTimeout(queue.retryTimer);
      if (queue.isQueued) return;
      const { retryMs, hasBranched } = native.takePendingWork(key);
      if (hasBranched) this.#signShortenedCopies(sessionKey, agentId).catch((error) => this.#logFailure(error));
      if (retryMs) queue.retryTimer = setTimeout(() => this.#scheduleRead(sessionKey, agentId), retryMs).unref();
      else readQueues.delete(key);
    };
    return (queue.completion = queue.completion.then(runQueuedRead));
  }

  /**
   * @param {string} key
   * @param {string} sessionKey
   * @param {string} [agentId]
   */
  async #signNewEvents(key, sessionKey, agentId) {
    const conversation = this.#store.findConversation(sessionKey, agentId);
    if (!conversation) return;
    const { native } = this.#state;
    for await (const { events, endCursor, isReset } of this.#store.readPages(conversation, native.getCursor(key))) {
      if (isReset) native.resetCursor(key);
      const errorMessage = native.signEvents(this.#context.getHandle(), key, conversation, events, endCursor);
      if (errorMessage) this.#logFailure(errorMessage);
    }
  }

  /**
   * @param {string} sessionKey
   * @param {string} [agentId]
   */
  async #signShortenedCopies(sessionKey, agentId) {
    const conversation = this.#store.findConversation(sessionKey, agentId);
    if (conversation) await getAddon().signShortenedCopies(this.#context.getHandle(), conversation, await this.#store.readTranscript(conversation));
  }

  /** @param {unknown} error */
  #logFailure(error) {
    if (String(error) !== this.#lastFailure) this.#context.logFailure("cannot sign a call's stored form", error);
    this.#lastFailure = String(error);
  }
}
