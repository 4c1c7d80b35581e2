//! Groups the matching entries into batches for export.

use aegis_common::error::Result;
use aegis_log::Entry;
use aegis_log::checkpoint::Checkpoint;
use aegis_log::filter::Filter;

use crate::app::App;
use crate::history::listing::{ListingEvent, list_entries};

/// About 700 kB as OTLP, well under what collectors accept.
const MAX_BATCH_ENTRIES: usize = 512;

/// Entries of one chain, in order.
#[derive(Default)]
pub struct ExportBatch {
    pub origin: Option<String>,
    pub entries: Vec<Entry<'static>>,
    /// A checkpoint over entries that have all been emitted, so that a rebuilt log's tail can be checked.
    pub checkpoint: Option<Checkpoint>,
}

/// Passes `on_batch` the entries that match `filter`, starting at `from_seq`.
pub fn for_each_batch(
    app: &App,
    filter: &Filter,
    from_seq: u64,
    follow: bool,
    mut on_batch: impl FnMut(&ExportBatch) -> Result<()>,
) -> Result<()> {
    let (mut batch, mut checkpoint, mut sent_checkpoint) = (ExportBatch::default(), None, None);
    list_entries(app, filter, from_seq, follow, |event| {
        match event {
            ListingEvent::Begin => {
                // Read before the entries are, so that it is never ahead of them.
                checkpoint = app.read_checkpoint().ok().flatten();
                batch.origin = checkpoint.as_ref().map(|checkpoint| checkpoint.origin.clone());
                return Ok(());
            }
            ListingEvent::Entry(entry) => {
                batch.entries.push(entry.clone().into_owned());
                if batch.entries.len() < MAX_BATCH_ENTRIES {
                    return Ok(());
                }
            }
            ListingEvent::EndOfLog if filter.is_empty() && checkpoint != sent_checkpoint => {
                sent_checkpoint = checkpoint.take();
                batch.checkpoint.clone_from(&sent_checkpoint);
            }
            ListingEvent::EndOfLog => {}
        }
        if !batch.entries.is_empty() || batch.checkpoint.is_some() {
            on_batch(&batch)?;
        }
        batch.entries.clear();
        batch.checkpoint = None;
        Ok(())
    })
}
