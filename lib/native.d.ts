// The addon's exports. Generated from src/node by `npm run declarations`; do not edit.

/** The addon validates this argument at run time, and reports a mismatch as `AEGIS_INVALID`. */
type Unvalidated<T> = T

/** A chat message, its destination, and the `ids` of the alerts in it. */
export interface Delivery {
  channel: string
  to: string | number
  accountId?: string
  threadId?: string | number
  text: string
  ids: Array<string>
}

/** Creates the outbox and resolves to its directory, or to null if no channel is configured. */
export declare function openOutbox(handle: Handle): Promise<string | null>

export declare function readNextDelivery(handle: Handle): Promise<Delivery | null>

export declare function recordDelivery(handle: Handle, ids: Array<string>): Promise<undefined>

export declare function recordDeliveryFailure(handle: Handle, reason: string): Promise<undefined>

export interface SessionIdentity {
  agentId: string
  sessionKey: string
  sessionId: string
}

/** The host's `cursor` before the first row of `run`. It is absent at the start of the transcript. */
export interface RunStart {
  run: string
  cursor?: string
}

export interface PendingWork {
  /** The delay before the next read, if an expected message has not been stored yet. */
  retryMs?: number
  /** Whether the host has rewritten history, so that there may be shortened copies to sign. */
  hasBranched: boolean
}

/** The read position and the expected messages of each session. */
export declare class Follower {
  #private
  constructor()
  /** Registers a message that the host is about to store. Returns whether the transcript must be read. */
  expectMessage(sessionKey: string, messageJson: string): boolean
  getCursor(sessionKey: string): string | null
  getRunStarts(sessionKey: string): Array<RunStart>
  /** For a transcript that the host has replaced. */
  resetCursor(sessionKey: string): void
  /** Signs the expected messages among `events`. Returns the error of the last one that could not be signed. */
  signEvents(handle: Handle, sessionKey: string, identity: SessionIdentity, events: string, endCursor: string): string | null
  takePendingWork(sessionKey: string): PendingWork
}

export declare function signShortenedCopies(handle: Handle, identity: SessionIdentity, pages: Array<Buffer>): Promise<undefined>

/** The fields of `claims::question::Question`. */
export interface Question {
  callerAgentId?: string
  callerSessionKey?: string
  lineage: Array<string>
  run?: string
  recentRuns: Array<RunStart>
  claim?: ClaimRequest
  limit?: number
  conversations: Array<Conversation>
}

export interface ClaimRequest {
  command?: string
  file?: string
  tool?: string
  containing?: string
}

export interface Conversation {
  sessionKey: string
  sessionId?: string
  workspace?: string
  cwd?: string
}

/** Requests the transcript of the session `key`, from `cursor` or else from its start. */
export interface TranscriptRequest {
  key: string
  cursor?: string
}

export interface Answer {
  text: string
  details: object
}

/** Resolves to the answer, or to the transcripts that the caller must add before it calls again. */
export declare function answerQuestion(handle: Handle, question: Unvalidated<Question>, transcripts: Array<Array<Buffer>>): Promise<Answer | Array<TranscriptRequest>>

/** The transcript for `replay --session`. `events` has one JSON event per line. */
export interface HostTranscript {
  sessionKey: string
  sessionId?: string
  events: string
}

/** Runs one command and returns its exit code. */
export declare function runCli(args: Array<string>, overrides: ConstructorParameters<typeof Handle>[0], transcript?: HostTranscript | undefined | null): number

export interface Turn {
  workspace: string
  sourceDirectory: string
  session: string
  files: Array<PromptFile>
}

export interface PromptFile {
  path: string
  /** Absent for a missing file. */
  content?: string
}

export declare class GuardService {
  #private
  constructor(handle: Handle)
  isClean(turn: Turn): boolean
  /** Resolves to the files that replace the host's. */
  filterFiles(turn: Turn): Promise<Array<PromptFile>>
  /** Checks every guarded workspace, for a process with no watcher thread. */
  checkWorkspaces(): Promise<undefined>
  startWatcher(): void
  stopWatcher(): void
}

/** Resolves to the reply to `/aegis diff ARGS`. */
export declare function runDiffCommand(handle: Handle, args: string, actor: string): Promise<string>

/** Resolves to the reply to `/aegis approve ARGS`. */
export declare function runApproveCommand(handle: Handle, args: string, actor: string): Promise<string>

/** Resolves to the reply to `/aegis restore ARGS`. */
export declare function runRestoreCommand(handle: Handle, args: string, actor: string): Promise<string>

/** Resolves to the reply to `/aegis verify`. */
export declare function runVerifyCommand(handle: Handle): Promise<string>

/** The fields of `guard::tools::Caller`. A model never chooses any of them. */
export interface GuardCaller {
  workspace: string
  actor: string
  authority: 'shell' | 'prompt' | 'agent'
  digest?: string
  maxRows?: number
}

export interface ApprovalPrompt {
  title: string
  description: string
  digest: string
}

/** With `mode: "status"` in `args`, resolves to the result of `getIntegrityStatus` instead. */
export declare function checkIntegrity(handle: Handle, caller: Unvalidated<GuardCaller>, args: unknown): Promise<import('./guard.js').IntegrityCheck>

export declare function getIntegrityStatus(handle: Handle, caller: Unvalidated<GuardCaller>, args: unknown): Promise<import('./guard.js').IntegrityStatus>

export declare function verifyAudit(handle: Handle, caller: Unvalidated<GuardCaller>, args: unknown): ReturnType<typeof import('./guard.js').verifyAudit>

/** If `caller` is an agent that may not approve, resolves to the pending change with `success: false` instead. */
export declare function approveChange(handle: Handle, caller: Unvalidated<GuardCaller>, args: unknown): ReturnType<typeof import('./guard.js').approveChange>

/** Resolves to the prompt that the owner must accept before `approveChange`, or to null if `guard.selfApprove` is set. */
export declare function buildApprovalPrompt(handle: Handle, caller: Unvalidated<GuardCaller>, args: unknown): Promise<ApprovalPrompt | null>

/** The settings and the log writer of one state directory. */
export declare class Handle {
  #private
  /** `on_warning` does not keep the process alive. */
  constructor(overrides: { stateDir?: string, host?: unknown, [setting: string]: unknown }, onWarning: (arg: string) => void)
}

/** Flushes every open log, for the process's `exit` event. Returns the undelivered warnings. */
export declare function flushLogsAtExit(): Array<string>

/** Signs a `before_tool_call` event. Returns the entry's `seq`, or null if it is queued. */
export declare function submitCallStart(handle: Handle, event: unknown, context: unknown): number | null

/** Signs an `after_tool_call` event. Returns the entry's `seq`, or null if it is queued. */
export declare function submitCallEnd(handle: Handle, event: unknown, context: unknown): number | null

/** Like `submitCallStart`, but throws unless the entry is in the file. */
export declare function recordCallStart(handle: Handle, event: unknown, context: unknown): number

/** Like `submitCallEnd`, but throws unless the entry is in the file. */
export declare function recordCallEnd(handle: Handle, event: unknown, context: unknown): number

/** Resolves to the checkpoint's text once every entry is on disk, or to null if the log is broken. */
export declare function flushLog(handle: Handle): Promise<string | null>

export interface VerifyOptions {
  publicKey?: string
  log?: string
  checkpoints?: string[]
  witnesses?: string[]
}

export declare function verifyLog(handle: Handle, options: Unvalidated<VerifyOptions>): Promise<import('../index.js').Verdict>

/** Runs the log monitor and the witness client, and holds the lock by which `aegis doctor` detects a gateway. */
export declare class LogService {
  #private
  constructor(handle: Handle)
  stop(): void
}

export declare function renderReportPage(handle: Handle): Promise<string>

export declare function renderWaitingPage(): string

/** Resolves to the reply to `/aegis status`. */
export declare function runStatusCommand(handle: Handle): Promise<string>

export declare class SkillService {
  #private
  /** Starts the watcher thread. */
  constructor(handle: Handle, hostProgramPath: string)
  addSessionDirectory(directory: string): void
  stop(): void
}

export interface ProposalFile {
  path: string
  content: string
  encoding: string
}

export interface GateResponse {
  decision: 'allow' | 'warn' | 'block'
  reason: string
  /** In the host's format. */
  findings: object[]
}

/** Rates the skill that the host has staged at `path`, and signs the decision. */
export declare function evaluateInstall(handle: Handle, name: string, path: string): Promise<GateResponse>

/** Rates the skill that an agent proposes, and signs the decision. */
export declare function evaluateProposal(handle: Handle, name: string, files: Array<ProposalFile>): Promise<GateResponse>

/** Resolves to the reason why the agent may not read the `SKILL.md` at `path`, or to null. */
export declare function findSkillRefusal(handle: Handle, agentId: string, path: string): Promise<string | null>

/** Resolves to the result text of `aegis_review_skill`. */
export declare function reviewSkill(handle: Handle, args: unknown, agentId: string): Promise<string>

/** Resolves to the reply to `/aegis skills ARGS`. */
export declare function runSkillsCommand(handle: Handle, args: string, actor: string): Promise<string>
