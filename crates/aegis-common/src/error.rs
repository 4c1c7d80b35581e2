//! Reasons why an operation could not run. Tampering is never an error: it is a verdict.

use std::any::Any;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot {action} {}: {source}{}", path.display(), get_io_remedy(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    /// A file, argument or setting that cannot be parsed.
    #[error("{0}")]
    Invalid(String),
    /// Input that exceeds a documented limit.
    #[error("{0}")]
    Limit(String),
    /// A valid request that is not allowed.
    #[error("{0}")]
    Refused(String),
    #[error("timed out: another process holds {}; if that process is suspended, resume or terminate it", .0.display())]
    Busy(PathBuf),
    /// A configured server was unreachable or sent an unexpected response.
    #[error("{0}")]
    Remote(String),
    #[error("internal error: {0}; please report it")]
    Internal(String),
}

impl Error {
    /// The stable name that JSON output and JavaScript errors carry.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io { .. } => "AEGIS_IO",
            Self::Invalid(_) => "AEGIS_INVALID",
            Self::Limit(_) => "AEGIS_LIMIT",
            Self::Refused(_) => "AEGIS_REFUSED",
            Self::Busy(_) => "AEGIS_BUSY",
            Self::Remote(_) => "AEGIS_REMOTE",
            Self::Internal(_) => "AEGIS_INTERNAL",
        }
    }

    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}

/// Adds the action and the path to an I/O error: `fs::read(path).with_io_context("read", path)?`.
pub trait IoContext<T> {
    fn with_io_context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_io_context(self, action: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.as_ref().to_owned(), source })
    }
}

/// Converts `ErrorKind::NotFound` to `None`.
pub trait NotFoundAsNone<T> {
    fn ignore_not_found(self) -> Result<Option<T>>;
}

impl<T> NotFoundAsNone<T> for Result<T> {
    fn ignore_not_found(self) -> Result<Option<T>> {
        match self {
            Err(error) if error.io_kind() == Some(io::ErrorKind::NotFound) => Ok(None),
            result => result.map(Some),
        }
    }
}

/// Runs `operation`, and converts a panic to `Error::Internal`. Every export and every thread uses it.
pub fn catch_panic<T>(operation: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(operation)).unwrap_or_else(|panic| Err(Error::Internal(format_panic(&*panic))))
}

fn format_panic(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("panic").to_owned()
}

fn get_io_remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound => "; check the path",
        io::ErrorKind::PermissionDenied => "; check its owner and mode, or run as the gateway's user",
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; free some space",
        io::ErrorKind::ReadOnlyFilesystem => "; make the disk writable",
        io::ErrorKind::IsADirectory => "; specify a file, not a directory",
        _ => "",
    }
}
