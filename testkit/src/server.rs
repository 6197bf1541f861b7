use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use redis::{FromRedisValue, RedisResult};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Port, wait_until};

const DEFAULTS: &str = "save \"\"
repl-diskless-sync-delay 0
";

/// One server process, with a port and a directory of its own.
///
/// Its methods block, and talk to it over its Unix socket.
pub struct Server {
    process: Child,
    port: Port,
    dir: TempDir,
    flags: &'static [&'static str],
}

impl Server {
    /// Starts a standalone server that saves nothing by itself.
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts a server with more lines of configuration.
    pub fn with(config: &str) -> Self {
        Self::launch(&format!("{DEFAULTS}{config}"), &[])
    }

    /// Starts a Sentinel with this configuration.
    pub fn sentinel(config: &str) -> Self {
        Self::launch(config, &["--sentinel"])
    }

    fn launch(config: &str, flags: &'static [&'static str]) -> Self {
        let port = Port::reserve();
        let dir = TempDir::new().unwrap();
        let number = port.number();
        let path = dir.path().display();
        let config = format!(
            "bind 127.0.0.1\nport {number}\ndir \"{path}\"\nlogfile \"{path}/log\"\n\
             unixsocket \"{path}/socket\"\n{config}\n"
        );
        fs::write(dir.path().join("config"), config).unwrap();
        let process = spawn(dir.path(), flags);
        let mut server = Self {
            process,
            port,
            dir,
            flags,
        };
        server.wait_until_ready();
        server
    }

    /// Starts a replica of this server, and waits for its first copy.
    pub fn replica(&self) -> Self {
        let replica = Self::with(&format!("replicaof 127.0.0.1 {}", self.port()));
        wait_until("the replica is in step", || replica.is_in_step());
        replica
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `redis://127.0.0.1:<port>`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.dir().join("socket")
    }

    /// The directory that holds its snapshot, `dump.rdb`.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A blocking connection, as the default user.
    pub fn connect(&self) -> RedisResult<redis::Connection> {
        let client = redis::Client::open(format!("unix://{}", self.socket().display()))?;
        let connection = client.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(connection)
    }

    /// Runs one command.
    pub fn try_query<T: FromRedisValue>(&self, command: &[&str]) -> RedisResult<T> {
        redis::Cmd::new().arg(command).query(&mut self.connect()?)
    }

    /// Runs one command, which must succeed.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, command: &[&str]) -> T {
        match self.try_query(command) {
            Ok(reply) => reply,
            Err(error) => panic!("{command:?} failed: {error}"),
        }
    }

    /// Runs one command, which must succeed, and ignores its reply.
    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.query::<redis::Value>(command);
    }

    /// One field of `INFO`, if the server answers and has it.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: redis::InfoDict = self.try_query(&["INFO", "all"]).ok()?;
        info.get(field)
    }

    /// Whether it answers, and is no replica.
    pub fn is_primary(&self) -> bool {
        self.info("role").as_deref() == Some("master")
    }

    /// Whether it is a replica with a working link to its primary.
    pub fn is_in_step(&self) -> bool {
        self.info("master_link_status").as_deref() == Some("up")
    }

    /// Hands its role to `replica` with `FAILOVER`, which loses no write.
    pub fn hand_over_to(&self, replica: &Self) {
        wait_until("the primary starts the failover", || {
            self.try_query::<()>(&["FAILOVER"]).is_ok()
        });
        wait_until("the replica is promoted", || replica.is_primary());
    }

    /// Stops the process with `SIGSTOP`. Its sockets stay open.
    pub fn freeze(&self) {
        kill_process(Pid::from_child(&self.process), Signal::STOP).unwrap();
    }

    /// Undoes [`Server::freeze`].
    pub fn thaw(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }

    /// Ends the process with `SIGKILL`, if it still runs.
    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it and starts it again on the same port, from whatever it last saved.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.dir(), self.flags);
        self.wait_until_ready();
    }

    fn wait_until_ready(&mut self) {
        wait_until("the server answers", || {
            if let Some(status) = self.process.try_wait().unwrap() {
                let log = fs::read_to_string(self.dir().join("log")).unwrap_or_default();
                panic!("the server ended with {status}:\n{log}");
            }
            match self.try_query::<String>(&["PING"]) {
                Ok(_) => true,
                Err(error) => error.code() == Some("NOAUTH"),
            }
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(dir: &Path, flags: &[&str]) -> Child {
    let binary = env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into());
    let mut command = Command::new(&binary);
    command.arg(dir.join("config")).args(flags);
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn();
    spawned.unwrap_or_else(|error| {
        panic!("can't run {binary} (install it, or set REDIS_SERVER): {error}")
    })
}
