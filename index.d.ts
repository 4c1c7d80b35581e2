export * from "./lib/guard.js";

/** An omitted option is resolved as `aegis` resolves it: from `openclaw.json`, or else to its default in the state directory. */
export interface LogOptions {
  /** Default: `$OPENCLAW_STATE_DIR`, else `~/.openclaw`. Relative paths below start here. */
  stateDir?: string;
  auditLogPath?: string;
  privateKeyPath?: string;
  publicKeyPath?: string;
  replayKeyPath?: string;
  /** `"plain"` lets anyone replay, and also test guesses at short arguments. Default: `"salted"`. */
  digests?: "salted" | "plain";
  /** The size at which the log rolls into a segment. Default: 256. */
  segmentMegabytes?: number;
  /** Default: `process.emitWarning`. */
  onWarning?: (message: string) => void;
}

export interface Call {
  tool: string;
  /** Any value. Only a digest of it is written. */
  args?: unknown;
  agent?: string;
  sessionId?: string;
  /** Only a pseudonym of it is written. */
  sessionKey?: string;
  runId?: string;
  callId?: string;
}

export interface FinishedCall extends Call {
  /** Any value. Its `isError`, `details.status` and `details.exitCode` decide the outcome, as in OpenClaw. */
  result?: unknown;
  /** Anything truthy makes the outcome `error`. It is not written. */
  error?: unknown;
  durationMs?: number;
}

export interface Demands {
  /** Files of checkpoints saved earlier, which the log must extend. */
  checkpoints?: string[];
  /** Keys (`name+id+base64`) of witnesses that must have cosigned. */
  witnesses?: string[];
}

export interface VerifyOptions extends Demands {
  stateDir?: string;
  /** The public key's file. Default: this machine's. */
  publicKey?: string;
  /** The log's file. Default: this machine's. */
  log?: string;
}

export interface Verdict {
  ok: boolean;
  /** How many entries passed, before the failure if there is one. */
  entries: number;
  failure: Failure | null;
  /** Findings that are not tampering: crashes, gaps, an unchecked tail. */
  notes: Array<{ code: string; message: string }>;
}

export interface Failure {
  /** The entry's position in the chain, from 0. */
  index: number;
  reason:
    | "edited"
    | "removed"
    | "reordered"
    | "forked"
    | "other_key"
    | "tail_cut"
    | "checkpoint_missing"
    | "checkpoint_forged"
    | "not_witnessed";
  message: string;
  file: string | null;
  line: number | null;
}

/** Errors have a `code` that starts with `AEGIS_`. */
export interface Log {
  /** Signs that a call is about to run, and returns the entry's number. */
  start(call: Call): number;
  /** Signs a finished call, and returns the entry's number once it is in the file. Throws if it is not. */
  append(call: FinishedCall): number;
  /**
   * Resolves, once all entries are on the disk, to a checkpoint over them, or to null if the log is broken.
   * This also happens by itself within a second of each entry, and at exit.
   */
  flush(): Promise<string | null>;
  verify(requirements?: Demands): Promise<Verdict>;
}

/** Opens a log that a gateway and other programs may be writing too. The first entry makes the keys. */
export function openLog(options?: LogOptions): Log;

/** Checks a log off the event loop. Tampering resolves with `ok: false`; a rejection means that no check could run. */
export function verify(options?: VerifyOptions): Promise<Verdict>;

declare const plugin: { id: "aegis-signer"; register(api: unknown): void };
export default plugin;
