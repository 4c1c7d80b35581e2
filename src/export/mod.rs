//! `aegis export`: CSV and OpenTelemetry.

pub mod batch;
pub mod collector;
pub mod command;
pub mod csv;
pub mod otlp;
