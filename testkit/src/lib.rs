//! Real Redis and PostgreSQL servers and faulty links, all on loopback.
//!
//! The variable `REDIS_SERVER` names Redis's binary, `redis-server` by default. `POSTGRES_BIN`
//! names the folder of PostgreSQL's programs, which are searched for by default. Everything here
//! panics when it fails, and stops when it is dropped.

mod cluster;
pub mod conformance;
mod gateway;
pub mod memory;
mod port;
mod postgres;
mod proxy;
mod sentinel;
mod server;
mod wait;

pub use cluster::{Cluster, SlotMove};
pub use gateway::{Gateway, Ruling};
pub use port::Port;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use sentinel::Sentinels;
pub use server::Server;
pub use wait::{eventually, wait_until};
