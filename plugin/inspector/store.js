// The host's stored conversations, read through its SDK.
import { setImmediate as yieldToEventLoop } from "node:timers/promises";

// A constant, not a literal import, because the host, not npm, provides this module.
const SDK_SPECIFIER = "openclaw/plugin-sdk/session-transcript-runtime";
// The host reads and parses a page on the event loop, so pages are small.
const PAGE_LIMITS = { maxBytes: 128 << 10, maxEvents: 200 };
const MAX_TRANSCRIPT_BYTES = 256 << 20;

/**
 * @typedef {{ agentId: string, sessionKey: string, sessionId: string, spawnedBy?: string, cwd?: string }} Conversation
 * @typedef {{ events: string, endCursor: string, isReset: boolean }} Page `events` has one JSON event per line
 */

export class TranscriptStore {
  #api;
  #loadSdk;
  /** @type {any} */
  #sdk;

  /**
   * @param {any} api
   * @param {() => Promise<any>} [loadSdk]
   */
  constructor(api, loadSdk = () => import(SDK_SPECIFIER)) {
    this.#api = api;
    this.#loadSdk = loadSdk;
  }

  /**
   * @param {string} sessionKey
   * @param {string} [agentId] needed only where the key does not name its agent
   * @returns {Conversation | undefined}
   */
  findConversation(sessionKey, agentId = "main") {
    agentId = /^agent:([^:]+):/.exec(sessionKey)?.[1] ?? agentId;
    const entry = this.#api.runtime.agent.session.getSessionEntry({ agentId, sessionKey });
    return entry?.sessionId && { agentId, sessionKey, sessionId: entry.sessionId, spawnedBy: entry.spawnedBy, cwd: entry.spawnedCwd };
  }

  /**
   * Converts a session key that a person or a model entered to the host's canonical form.
   * @param {string} input
   * @param {string} [agentId]
   */
  static normalizeKey(input, agentId = "main") {
    const key = input.trim().replace(/^agent:[^:]+:/i, (prefix) => prefix.toLowerCase());
    return key.startsWith("agent:") ? key : `agent:${agentId}:${key}`;
  }

  /**
   * Yields the events after `cursor`. A page has `isReset` if the host has replaced the transcript since.
   * @param {Conversation} conversation
   * @param {string | null} [cursor]
   * @returns {AsyncGenerator<Page>}
   */
  async *readPages({ agentId, sessionKey, sessionId }, cursor) {
    this.#sdk ??= await this.#loadSdk();
    let [limits, isReset] = [PAGE_LIMITS, false];
    for (;;) {
      const page = await this.#sdk.readSessionTranscriptRawDelta({ agentId, sessionKey, sessionId, cursor: cursor ?? undefined, ...limits });
      if (page.kind === "missing") return;
      if (page.kind === "reset") {
        [cursor, isReset] = [undefined, true];
      } else if (page.requiredBytes) {
        limits = { ...PAGE_LIMITS, maxBytes: page.requiredBytes };
      } else {
        const events = page.events.map((/** @type {any} */ row) => `${JSON.stringify(row.event)}\n`).join("");
        yield { events, endCursor: page.cursor, isReset };
        if (!page.hasMore) return;
        [cursor, limits, isReset] = [page.cursor, PAGE_LIMITS, false];
        await yieldToEventLoop();
      }
    }
  }

  /**
   * Returns the pages of a transcript: all of it, or what follows `cursor`.
   * @param {Conversation} conversation
   * @param {string | null} [cursor]
   */
  async readTranscript(conversation, cursor) {
    /** @type {Buffer[]} */
    let pages = [];
    let byteCount = 0;
    for await (const { events, isReset } of this.readPages(conversation, cursor)) {
      if (isReset) [pages, byteCount] = [[], 0];
      const page = Buffer.from(events);
      pages.push(page);
      byteCount += page.length;
      if (byteCount > MAX_TRANSCRIPT_BYTES) {
        throw new Error(`${conversation.sessionKey} is over the limit of ${MAX_TRANSCRIPT_BYTES} bytes; replay part of it from sessions.get`);
      }
    }
    return pages;
  }
}
