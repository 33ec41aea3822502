//! Connections, races between statements, and the development database, on real Postgres.

mod audit;
mod connect;
mod dev;
mod download;
mod pooler;
mod races;
mod support;
mod tls;
