//! Connections and the development database, on real Postgres.

mod connect;
mod dev;
mod download;
mod pooler;
mod support;
mod tls;
