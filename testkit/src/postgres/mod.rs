mod programs;
mod template;

use std::{
    fs::{self, File},
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use self::programs::{output, program, temp_dir};
use crate::{Port, wait_until};

/// With `mmap`, dynamic shared memory lies in the data directory, and is removed with it.
const DEFAULTS: &str = "listen_addresses = '127.0.0.1'
unix_socket_directories = ''
wal_level = logical
fsync = off
shared_buffers = 16MB
dynamic_shared_memory_type = mmap
timezone = 'UTC'
default_text_search_config = 'pg_catalog.english'
";

/// One PostgreSQL server, with a port and a directory of its own.
///
/// It trusts every connection from loopback. Its superuser and its first database are both named
/// `postgres`. All servers of one process are copies of one, so they share a system identifier.
///
/// Its methods block, and talk to it through `psql`.
pub struct Postgres {
    process: Child,
    port: Port,
    data: PathBuf,
    /// Holds `data` and the log.
    home: TempDir,
}

impl Postgres {
    /// Starts a server with `wal_level = logical` and `fsync = off`.
    pub fn start() -> Self {
        Self::with("")
    }

    /// Starts a server with more lines of configuration, which override the defaults.
    pub fn with(config: &str) -> Self {
        let home = temp_dir();
        let data = home.path().join("data");
        template::copy_to(&data);
        fs::write(
            data.join("postgresql.conf"),
            format!("{DEFAULTS}{config}\n"),
        )
        .unwrap();
        Self::launch(home)
    }

    /// Starts a streaming standby with this server's settings, and waits until it is in step.
    pub fn standby(&self, application_name: &str) -> Self {
        let home = temp_dir();
        let primary = format!("{}?application_name={application_name}", self.url());
        let mut backup = program("pg_basebackup", home.path());
        backup.args(["--pgdata=data", "--dbname", &primary]);
        backup.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]);
        output(&mut backup);
        let standby = Self::launch(home);

        let is_streaming = format!(
            "SELECT count(*) > 0 FROM pg_stat_replication
             WHERE application_name = '{application_name}' AND state = 'streaming'
               AND replay_lsn >= sent_lsn"
        );
        wait_until("the standby is in step", || {
            self.query(&is_streaming) == "t"
        });
        standby
    }

    fn launch(home: TempDir) -> Self {
        let port = Port::reserve();
        let mut server = Self {
            process: spawn(home.path(), &port),
            port,
            data: home.path().join("data"),
            home,
        };
        server.wait_until_ready();
        server
    }

    /// Its TCP port.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The URL of the database `postgres`, for the superuser.
    pub fn url(&self) -> String {
        self.url_for("postgres", "postgres")
    }

    /// `postgres://<user>@127.0.0.1:<port>/<database>`.
    pub fn url_for(&self, user: &str, database: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/{database}", self.port())
    }

    /// Its data directory, which holds `pg_hba.conf` and `pg_wal`.
    pub fn dir(&self) -> &Path {
        &self.data
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        let log = fs::read(self.home.path().join("log")).unwrap();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Runs a script, which must succeed. Outside `BEGIN`, each statement commits by itself.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.query(sql);
    }

    /// Runs a script in another database.
    #[track_caller]
    pub fn run_in(&self, database: &str, sql: &str) {
        self.query_in(database, sql);
    }

    /// Runs a script, and returns a line for each row, with `|` between its columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        self.query_in("postgres", sql)
    }

    /// Runs a script in another database, and returns its rows.
    #[track_caller]
    pub fn query_in(&self, database: &str, sql: &str) -> String {
        let mut script = tempfile::tempfile().unwrap();
        script.write_all(sql.as_bytes()).unwrap();
        script.rewind().unwrap();

        let mut psql = program("psql", self.home.path());
        psql.args(["--no-psqlrc", "--no-password", "--set=ON_ERROR_STOP=1"]);
        psql.args(["--quiet", "--no-align", "--tuples-only"]);
        psql.arg(self.url_for("postgres", database));
        output(psql.stdin(script))
    }

    /// Changes a setting that needs no restart, and waits until new sessions see it.
    #[track_caller]
    pub fn set(&self, name: &str, value: &str) {
        let loaded_at = || self.query("SELECT pg_conf_load_time()");
        let before = loaded_at();
        let value = value.replace('\'', "''");
        self.run(&format!(
            "ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf()"
        ));
        wait_until("the settings are reloaded", || loaded_at() != before);
    }

    /// Makes this standby a primary, and waits until it takes writes.
    #[track_caller]
    pub fn promote(&self) {
        assert_eq!(self.query("SELECT pg_promote()"), "t", "{}", self.log());
    }

    /// Shuts it down cleanly, if it still runs. It waits for its replication clients to catch up.
    pub fn stop(&mut self) {
        self.signal(Signal::INT);
        wait_until("the server has stopped", || !self.is_running());
    }

    /// Ends it at once, if it still runs. The next start recovers as from a crash.
    pub fn kill(&mut self) {
        // SIGKILL would leave its children and its shared memory behind.
        self.signal(Signal::QUIT);
        let _ = self.process.wait();
    }

    /// Stops it cleanly if it still runs, and starts it again with the same port and data.
    pub fn restart(&mut self) {
        self.stop();
        self.process = spawn(self.home.path(), &self.port);
        self.wait_until_ready();
    }

    fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may belong to another process.
        if self.is_running() {
            let _ = kill_process(Pid::from_child(&self.process), signal);
        }
    }

    fn wait_until_ready(&mut self) {
        let pid = self.process.id().to_string();
        wait_until("the server takes connections", || {
            assert!(self.is_running(), "the server ended:\n{}", self.log());
            // The file's first line is the server's id, and its last is the server's state.
            let status = fs::read_to_string(self.data.join("postmaster.pid")).unwrap_or_default();
            status.lines().next() == Some(&pid) && status.trim_end().ends_with("ready")
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(home: &Path, port: &Port) -> Child {
    let log = home.join("log");
    let log = File::options().create(true).append(true).open(log).unwrap();
    let mut postgres = program("postgres", home);
    postgres.args(["-D", "data", "-p", &port.number().to_string()]);
    postgres.stdin(Stdio::null()).stdout(Stdio::null());
    postgres.stderr(log).spawn().expect("can't run postgres")
}
