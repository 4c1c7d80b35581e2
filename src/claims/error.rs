//! The error type of replay and claim checks.

use aegis_common::error::Error;
use aegis_log::verify::Failure;

pub enum ReplayError {
    VerificationFailed(Failure),
    Error(Error),
}

impl From<Error> for ReplayError {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ReplayError> for Error {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::Error(error) => error,
            ReplayError::VerificationFailed(failure) => {
                Self::Refused(format!("the log does not verify ({failure}); the owner should run `aegis verify`"))
            }
        }
    }
}
