//! Asks Sentinels for the primary.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use redis::Value;
use tokio::time::{Instant, timeout};

use super::{
    context::Context,
    endpoint::Endpoint,
    fault::{Fault, Kind},
    layout::Shards,
    misdial,
    peer::Peer,
    request::parse,
};

/// How often Sentinels are asked, and a Cluster that is in trouble.
pub const POLL: Duration = Duration::from_millis(250);

pub struct Sentinels {
    /// Has the primary's credentials.
    template: Endpoint,
    service: String,
    peers: Vec<(Endpoint, Peer)>,
    /// When their names were last resolved.
    dialled: Instant,
}

impl Sentinels {
    pub fn new(template: Endpoint, service: String, endpoints: Vec<Endpoint>) -> Self {
        let peers = endpoints
            .into_iter()
            .map(|endpoint| (endpoint, Peer::default()))
            .collect();
        Self {
            template,
            service,
            peers,
            dialled: Instant::now(),
        }
    }

    /// Believes only a majority: one Sentinel may be cut off together with a deposed primary.
    pub async fn look_up(&mut self, context: &Context) -> Result<Shards, Fault> {
        if self.dialled.elapsed() >= context.redial_interval() {
            self.dialled = Instant::now();
            for (_, peer) in &mut self.peers {
                peer.close();
            }
        }
        let majority = self.peers.len() / 2 + 1;
        let mut questions = FuturesUnordered::new();
        for (endpoint, peer) in &mut self.peers {
            questions.push(ask(endpoint, peer, &self.service, context));
        }
        let mut votes = Vec::new();
        let mut faults = Vec::new();
        while let Some(answer) = questions.next().await {
            let primary = match answer {
                Ok(primary) => primary,
                Err(fault) => {
                    faults.push(fault);
                    continue;
                }
            };
            votes.push(primary.clone());
            if votes.iter().filter(|&vote| *vote == primary).count() >= majority {
                // The rest keep their connections if they answer soon. A silent one must not
                // hold up word of a failover.
                let _ = timeout(POLL, questions.count()).await;
                let (host, port) = primary;
                return Ok(Shards::single(self.template.sibling(&host, port)));
            }
        }
        Err(explain(&faults, majority))
    }
}

/// Why no primary has a majority.
fn explain(faults: &[Fault], majority: usize) -> Fault {
    let wrong: Vec<_> = faults
        .iter()
        .filter(|fault| fault.is_misconfiguration())
        .collect();
    if wrong.len() >= majority {
        return Fault::new(Kind::Denied, format_args!("at the Sentinels: {}", wrong[0]));
    }
    match faults.first() {
        Some(fault) => Fault::new(
            Kind::Down,
            format_args!("too few Sentinels answer: {fault}"),
        ),
        None => Fault::new(Kind::Down, "the Sentinels disagree on the primary"),
    }
}

async fn ask(
    endpoint: &Endpoint,
    peer: &mut Peer,
    service: &str,
    context: &Context,
) -> Result<(String, u16), Fault> {
    let mut commands = redis::pipe();
    commands
        .cmd("SENTINEL")
        .arg("GET-MASTER-ADDR-BY-NAME")
        .arg(service);
    let mut replies = misdial::explain(endpoint, peer.query(endpoint, &commands, context)).await?;
    match replies.pop().unwrap_or(Value::Nil) {
        Value::Nil => Err(Fault::new(Kind::Denied, "the URL's service is not known")),
        Value::ServerError(error)
            if error
                .details()
                .is_some_and(|text| text.starts_with("unknown command")) =>
        {
            Err(Fault::new(Kind::Denied, "the server is no Sentinel"))
        }
        Value::ServerError(error) => Err(Fault::of_reply(&error)),
        address => parse(address),
    }
}
