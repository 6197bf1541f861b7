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
            self.peers.iter_mut().for_each(|(_, peer)| peer.close());
        }
        let majority = self.peers.len() / 2 + 1;
        let mut questions = FuturesUnordered::new();
        for (endpoint, peer) in &mut self.peers {
            questions.push(ask(endpoint, peer, &self.service, context));
        }
        let (mut named, mut faults) = (Vec::new(), Vec::new());
        while let Some(answer) = questions.next().await {
            match answer {
                Ok(primary) => named.push(self.template.sibling(&primary.0, primary.1)),
                Err(fault) => faults.push(fault),
            }
            let votes = named.iter().filter(|&other| Some(other) == named.last());
            if votes.count() >= majority {
                // The rest keep their connections if they answer soon. A silent one must not
                // hold up word of a failover.
                let _ = timeout(POLL, questions.count()).await;
                return Ok(Shards::single(named.swap_remove(named.len() - 1)));
            }
        }
        let wrong: Vec<_> = faults
            .iter()
            .filter(|fault| fault.is_misconfiguration())
            .collect();
        Err(match faults.first() {
            _ if wrong.len() >= majority => {
                Fault::new(Kind::Denied, format_args!("at the Sentinels: {}", wrong[0]))
            }
            Some(fault) => Fault::new(
                Kind::Down,
                format_args!("too few Sentinels answer: {fault}"),
            ),
            None => Fault::new(Kind::Down, "the Sentinels disagree on the primary"),
        })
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
