//! What a server says about itself.

use std::collections::HashMap;

use redis::{InfoDict, Pipeline, Value};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    fault::{Fault, fail_on_outage},
    request::parse,
};

#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    /// Stands for its replication id, which changes whenever it may have lost writes. Without one
    /// it stands for the id of its process, and without that too it is zero.
    pub id: u64,
    /// Why there is no replication id, if there is none.
    pub blindness: Option<&'static str>,
    pub is_primary: bool,
}

impl Identity {
    /// Adds the commands that ask for it. One is enough for a server that is known to have a
    /// replication id and to be serving.
    pub(super) fn ask(commands: &mut Pipeline, in_full: bool) {
        if in_full {
            commands.cmd("PING").cmd("HELLO").cmd("INFO").arg("server");
        }
        commands.cmd("INFO").arg("replication");
    }

    /// Removes the replies to [`Identity::ask`].
    pub(super) fn take(replies: &mut Vec<Value>, in_full: bool) -> Result<Self, Fault> {
        let mut last = || replies.pop().ok_or_else(Fault::unexpected_reply);
        let replication = last()?;
        fail_on_outage(&replication)?;
        let mut run_id = None;
        let mut hello_role = None;
        if in_full {
            run_id = info_field(&parse(last()?).ok(), "run_id").filter(|id| id.len() == 40);
            hello_role = hello_field(last()?, "role");
            fail_on_outage(&last()?)?;
        }
        let info = parse(replication).ok();
        let replid = info_field(&info, "master_replid");
        let role = info_field(&info, "role").or(hello_role);
        let blindness = match (&replid, &info) {
            (Some(_), _) => None,
            (None, Some(_)) => Some("INFO has no replication id"),
            (None, None) => Some("INFO is refused"),
        };
        Ok(Self {
            blindness,
            id: replid.or(run_id).map_or(0, |id| server_id(&id)),
            is_primary: role.is_none_or(|role| role == "master"),
        })
    }
}

/// Where a server's data came from.
pub struct Replication {
    /// The id of its process.
    pub run_id: String,
    pub is_primary: bool,
    pub is_read_only: bool,
    pub replid: String,
    /// The replication id that it had before, and how far it had come under that.
    pub previous: Option<(String, u64)>,
    pub replicas: Vec<(String, u16)>,
}

impl Replication {
    pub(super) fn commands() -> Pipeline {
        let mut commands = redis::pipe();
        commands
            .cmd("INFO")
            .arg("server")
            .cmd("INFO")
            .arg("replication");
        commands
    }

    pub(super) fn parse(replies: Vec<Value>) -> Option<Self> {
        let [server, info] = <[Value; 2]>::try_from(replies)
            .ok()?
            .map(|reply| parse(reply).ok());
        let field = |name: &str| info_field(&info, name);
        let replica = |line: String| {
            let parts: HashMap<_, _> = line
                .split(',')
                .filter_map(|part| part.split_once('='))
                .collect();
            Some((
                parts.get("ip")?.to_string(),
                parts.get("port")?.parse().ok()?,
            ))
        };
        let offset = field("second_repl_offset").and_then(|offset| offset.parse().ok());
        Some(Self {
            run_id: info_field(&server, "run_id")?,
            is_primary: field("role")? == "master",
            is_read_only: field("slave_read_only").as_deref() == Some("1"),
            replid: field("master_replid")?,
            previous: field("master_replid2").zip(offset),
            replicas: (0..)
                .map_while(|n| field(&format!("slave{n}")))
                .filter_map(replica)
                .collect(),
        })
    }
}

pub fn server_id(replid: &str) -> u64 {
    xxh3_64(replid.as_bytes())
}

fn info_field(info: &Option<InfoDict>, name: &str) -> Option<String> {
    info.as_ref()?.get(name)
}

/// `HELLO` tells a little of what `INFO` does, and no ACL can refuse it.
pub(super) fn hello_field(hello: Value, name: &str) -> Option<String> {
    let mut fields: HashMap<String, Value> = parse(hello).ok()?;
    parse(fields.remove(name)?).ok()
}
