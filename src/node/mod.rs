//! The Node binding: it converts values and dispatches. A panic that reached Node would abort the gateway, so every
//! export catches panics. `scripts/declarations.js` generates `lib/native.d.ts` from the `#[napi]` items.

// Unit tests link the exports without registering them.
#![cfg_attr(test, allow(dead_code))]

mod alerts;
mod claims;
mod cli;
mod convert;
mod digest;
mod event;
mod guard;
mod guard_tools;
mod handle;
mod js;
mod log;
mod report;
mod skills;
mod task;
