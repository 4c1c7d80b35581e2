//! A thread that repeats a task.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use aegis_common::error::{IoContext, Result};

/// The thread stops when this is dropped.
pub struct PeriodicTask {
    _stop_sender: mpsc::Sender<()>,
}

impl PeriodicTask {
    /// Runs `task` immediately, and again after each delay that it returns.
    pub fn spawn(thread_name: &str, mut task: impl FnMut() -> Duration + Send + 'static) -> Result<Self> {
        let (stop_sender, stop_receiver) = mpsc::channel();
        let run_loop = move || while stop_receiver.recv_timeout(task()) == Err(RecvTimeoutError::Timeout) {};
        std::thread::Builder::new()
            .name(thread_name.into())
            .spawn(run_loop)
            .with_io_context("start the thread", thread_name)?;
        Ok(Self { _stop_sender: stop_sender })
    }
}
