//! The API as an application in another language uses it.

mod decisions;
mod document;
mod node;
mod repeats;
mod viewing;
mod webhooks;
