//! Verifies the log and accumulates its activity, resuming where the previous run ended.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use aegis_common::error::Result;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::query::{LogRange, Query, VerificationLevel};
use aegis_log::verify::Verdict;
use aegis_log::{Position, Reader};
use parking_lot::Mutex;

use super::activity::Activity;
use super::verify::add_unfinished_calls_note;
use crate::app::App;

/// A resumed check misses an edit to old entries of a file that has also grown. So a full check is due after the last
/// one's duration times this factor, which bounds the cost at any log size.
const FULL_CHECK_INTERVAL_FACTOR: u32 = 1000;
const MAX_FULL_CHECK_INTERVAL: Duration = Duration::from_secs(6 * 60 * 60);

struct ResumePoint {
    checkpoint: Checkpoint,
    files: Vec<FileState>,
    next_full_check: Instant,
    activity: Activity,
}

/// Path, end position in the log, and modification time.
type FileState = (PathBuf, u64, Option<SystemTime>);

/// The first run verifies the whole log, and later ones only what was appended since.
#[derive(Default)]
pub struct IncrementalVerifier(Mutex<Option<ResumePoint>>);

impl IncrementalVerifier {
    /// Passes `consume` the verdict, which is `None` if the log is empty and intact, and the activity of the entries
    /// that passed.
    pub fn verify<T>(
        &self,
        app: &App,
        on_progress: Option<&dyn Fn(Position)>,
        on_result: impl FnOnce(Option<Verdict>, &Activity) -> T,
    ) -> Result<T> {
        let (mut resume_point, start_time) = (self.0.lock(), Instant::now());
        let (checkpoint, reader) = (app.read_checkpoint()?, app.open_reader()?);
        if checkpoint.is_none() && reader.read_lines(0).next_line()?.is_none() {
            return Ok(on_result(None, &Activity::default()));
        }
        let (files, first_index) = (read_file_states(&reader), reader.read_first_index()?);
        let valid_resume_point = resume_point.take().filter(|point| {
            let is_same_log =
                checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.origin == point.checkpoint.origin);
            is_same_log && start_time < point.next_full_check && is_append_only_change(&point.files, &files)
        });
        let (range, next_full_check, activity) = match valid_resume_point {
            Some(point) => (LogRange::After(point.checkpoint), Some(point.next_full_check), point.activity),
            None => (LogRange::Full, None, Activity::default()),
        };

        let query = Query { level: VerificationLevel::Hashes, range, on_progress, ..Query::default() };
        let (mut verdict, activity) = app.query(&query, activity)?.into_parts();
        let end_index = verdict.failure.as_ref().map_or(verdict.chain.size(), |failure| failure.index);
        verdict.entries = end_index.saturating_sub(first_index);
        let Some(activity) = activity else {
            let query = Query { range: LogRange::Before(end_index), ..Query::default() };
            let activity = app.query(&query, Activity::default())?.into_verified().unwrap_or_default();
            return Ok(on_result(Some(verdict), &activity));
        };
        if next_full_check.is_some() {
            activity.events.add_notes(&mut verdict);
        }
        add_unfinished_calls_note(&mut verdict, activity.count_unfinished_calls());

        let next_full_check = next_full_check
            .unwrap_or(start_time + (start_time.elapsed() * FULL_CHECK_INTERVAL_FACTOR).min(MAX_FULL_CHECK_INTERVAL));
        let result = on_result(Some(verdict).filter(|verdict| verdict.entries > 0), &activity);
        *resume_point = checkpoint.map(|checkpoint| ResumePoint { checkpoint, files, next_full_check, activity });
        Ok(result)
    }
}

fn read_file_states(reader: &Reader) -> Vec<FileState> {
    let read_modified_time = |path: &PathBuf| path.metadata().and_then(|metadata| metadata.modified()).ok();
    reader.files().iter().map(|file| (file.path.clone(), file.range.end, read_modified_time(&file.path))).collect()
}

fn is_append_only_change(previous_files: &[FileState], current_files: &[FileState]) -> bool {
    let Some((active_file, segments)) = previous_files.split_last() else { return false };
    current_files.starts_with(segments)
        && current_files.get(segments.len()).is_some_and(|file| file == active_file || file.1 > active_file.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_log_verifies_only_against_its_own_checkpoint() {
        let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [app, other_app] = directories.each_ref().map(|directory| App::for_test(directory.path()));
        let is_ok = || {
            IncrementalVerifier::default().verify(&app, None, |verdict, _| verdict.map(|verdict| verdict.ok)).unwrap()
        };
        for app in [&app, &other_app] {
            app.flush().unwrap();
        }
        assert_eq!(is_ok(), None);
        std::fs::copy(other_app.log_path.get_checkpoint_path(), app.log_path.get_checkpoint_path()).unwrap();
        assert_eq!(is_ok(), Some(false));
    }
}
