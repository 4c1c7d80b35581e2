export interface GuardOptions {
  /** The agent's workspace. Default: the current directory. */
  workspace?: string;
  /** OpenClaw's state directory. Default: `$OPENCLAW_STATE_DIR`, else `~/.openclaw`. */
  stateDir?: string;
  /** Who is calling, for the log. Default: "library". */
  actor?: string;
  /** How many rows `files` may have; the rest are counted in `files_omitted`. Default: 50. */
  maxRows?: number;
}

export type GuardMode = "restore" | "alert" | "ignore";

export interface CheckedFile {
  path: string;
  status: "ok" | "drifted" | "restored" | "error";
  mode: GuardMode;
  expected_sha?: string;
  found_sha?: string;
  patch_path?: string;
  quarantine_path?: string;
  error?: string;
  /** The signed calls that were running when the file changed. */
  cause?: string;
}

export interface IntegrityCheck {
  success: true;
  timestamp: string;
  /** Present when this check made the first baseline, and so could find no change. */
  note?: string;
  drift_detected: boolean;
  /** Findings first. Clean files are listed only when there are 20 or fewer. */
  files: CheckedFile[];
  files_omitted?: number;
  summary: { total: number; ok: number; drifted: number; restored: number; alerted: number; errors: number };
}

export interface IntegrityStatus {
  success: true;
  /** When the first baseline was made. */
  baseline_age?: string;
  files: Array<{
    path: string;
    mode?: GuardMode;
    priority?: string;
    has_baseline: boolean;
    baseline_sha?: string;
    approved_at?: string;
    snapshot_exists: boolean;
  }>;
  files_omitted?: number;
}

/** Re-hashes the guarded files, making the first baseline if there is none. Restores unless `autoRestore` is false. */
export function checkIntegrity(options?: GuardOptions & { autoRestore?: boolean }): Promise<IntegrityCheck>;

/**
 * Makes a change the baseline. Rejects inside an agent's shell, and when the file no longer has the `digest` that was
 * reviewed.
 */
export function approveChange(
  options: GuardOptions & { path: string; note?: string; digest?: string },
): Promise<{ success: true; path: string; approved_at: string; approved_by: string; note: string }>;

/** Lists the baselines, or that of `path`, without reading the files. */
export function integrityStatus(options?: GuardOptions & { path?: string }): Promise<IntegrityStatus>;

/** Verifies the signed log and the workspace's approved snapshots. */
export function verifyAudit(
  options?: GuardOptions,
): Promise<{ success: true; valid: boolean; entries: number; errors: string[] }>;
