//! Follow-ups on a task. Every run here comes through the API, and no state is seeded.

mod configuration;
mod continuation;
mod damage;
mod faults;
mod handoff;
mod queue;
mod source;
mod task;
mod upgrade;
