//! Holdover as a library: in the example application, and under `holdover::testing`.

mod authorization;
mod functions;
mod shop;
