//! Real Redis servers and faulty links, all on loopback.
//!
//! The variable `REDIS_SERVER` names the server's binary, `redis-server` by default. Everything
//! here panics when it fails, and stops when it is dropped.

mod cluster;
pub mod conformance;
mod gateway;
pub mod memory;
mod port;
mod proxy;
mod sentinel;
mod server;
mod wait;

pub use cluster::{Cluster, SlotMove};
pub use gateway::{Gateway, Ruling};
pub use port::Port;
pub use proxy::Proxy;
pub use sentinel::Sentinels;
pub use server::Server;
pub use wait::{eventually, wait_until};
