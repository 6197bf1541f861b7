use std::{
    io::{self, Write},
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    sync::{Arc, Weak},
    thread,
};

use redis::FromRedisValue;

use crate::Port;

/// A front for a server on loopback that rules on each command, as a hosted service's proxy does.
pub struct Gateway {
    port: Port,
    rule: Option<Arc<Rule>>,
}

type Rule = dyn Fn(&[String]) -> Ruling + Send + Sync;

/// What a [`Gateway`] does with a command.
pub enum Ruling {
    /// The server runs it.
    Pass,
    /// The reply is this text.
    Answer(&'static str),
    /// The reply is this error.
    Refuse(&'static str),
}

impl Gateway {
    /// Starts a gateway in front of the port `upstream`. `rule` gets each command's words.
    pub fn to(upstream: u16, rule: impl Fn(&[String]) -> Ruling + Send + Sync + 'static) -> Self {
        let (port, rule) = (Port::reserve(), Arc::new(rule) as Arc<Rule>);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port.number())).unwrap();
        let weak = Arc::downgrade(&rule);
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| weak.strong_count() > 0)
            {
                let rule = weak.clone();
                thread::spawn(move || relay(&client, upstream, &rule));
            }
        });
        Self {
            port,
            rule: Some(rule),
        }
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // The listener looks at the rule when a client comes.
        self.rule = None;
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number()));
    }
}

/// The server makes even the gateway's own replies, so that all come in order.
fn relay(client: &TcpStream, upstream: u16, rule: &Weak<Rule>) -> io::Result<()> {
    let server = &TcpStream::connect((Ipv4Addr::LOCALHOST, upstream))?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    thread::scope(|scope| {
        scope.spawn(|| {
            let _ = io::copy(&mut &*server, &mut &*client);
            client.shutdown(Shutdown::Both)
        });
        let mut parser = redis::Parser::new();
        let mut forward = || {
            let arguments =
                Vec::<Vec<u8>>::from_redis_value(parser.parse_value(client).ok()?).ok()?;
            let words: Vec<_> = arguments
                .iter()
                .map(|word| String::from_utf8_lossy(word).into())
                .collect();
            let mut command = redis::Cmd::new();
            match rule.upgrade()?(&words) {
                Ruling::Pass => command.arg(arguments),
                Ruling::Answer(text) => command.arg(("ECHO", text)),
                Ruling::Refuse(error) => {
                    command.arg(("EVAL", "return { err = ARGV[1] }", 0, error))
                }
            };
            (&*server).write_all(&command.get_packed_command()).ok()
        };
        while forward().is_some() {}
        server.shutdown(Shutdown::Both)
    })
}
