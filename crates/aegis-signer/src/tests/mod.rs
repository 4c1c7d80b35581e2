//! Tests of the writer, and of the parts of `aegis-log` that need a signed log. Keys and timestamps are fixed, except
//! for those that a rotation or an archive operation generates.

mod anchors;
mod fixture;
mod open_calls;
mod ranges;
mod recovery;
mod tampering;
