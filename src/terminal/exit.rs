//! Exit codes.

pub type ExitCode = u8;

pub const EXIT_SUCCESS: ExitCode = 0;
pub const EXIT_FINDINGS: ExitCode = 1;
pub const EXIT_ERROR: ExitCode = 2;

pub fn to_exit_code(is_success: bool) -> ExitCode {
    if is_success { EXIT_SUCCESS } else { EXIT_FINDINGS }
}
