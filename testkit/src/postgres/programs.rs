//! Finds PostgreSQL's programs, and runs them as a user whom they accept.

use std::{
    env,
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

const NEEDED: [&str; 4] = ["postgres", "initdb", "psql", "pg_basebackup"];

static FOLDER: LazyLock<PathBuf> = LazyLock::new(find_folder);

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
static OWNER: LazyLock<Option<Owner>> = LazyLock::new(|| {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let id = |flag| output(Command::new("id").args([flag, "nobody"]));
    Some(Owner {
        user: id("-u").parse().unwrap(),
        group: id("-g").parse().unwrap(),
    })
});

struct Owner {
    user: u32,
    group: u32,
}

fn find_folder() -> PathBuf {
    let is_complete = |folder: &Path| NEEDED.iter().all(|name| folder.join(name).is_file());
    if let Some(folder) = env::var_os("POSTGRES_BIN").filter(|folder| !folder.is_empty()) {
        let folder = std::path::absolute(folder).unwrap();
        assert!(
            is_complete(&folder),
            "POSTGRES_BIN is {folder:?}, which lacks one of {NEEDED:?}"
        );
        return folder;
    }

    let mut folders = Vec::new();
    if let Ok(answer) = Command::new("pg_config").arg("--bindir").output() {
        folders.push(String::from_utf8_lossy(&answer.stdout).trim().into());
    }
    folders.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    // Debian and Homebrew keep the server out of PATH.
    for version in (14..=18).rev() {
        folders.push(format!("/usr/lib/postgresql/{version}/bin").into());
        folders.push(format!("/opt/homebrew/opt/postgresql@{version}/bin").into());
        folders.push(format!("/usr/local/opt/postgresql@{version}/bin").into());
    }
    let found = folders.into_iter().find(|folder| is_complete(folder));
    found.expect("can't find PostgreSQL's server (install it, or set POSTGRES_BIN)")
}

/// One of PostgreSQL's programs, to run in `dir` as the server's user.
pub fn program(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(FOLDER.join(name));
    // Variables such as PGHOSTADDR would point it at the developer's own server.
    for (variable, _) in env::vars_os() {
        if variable.to_string_lossy().starts_with("PG") {
            command.env_remove(variable);
        }
    }
    command.env("LC_ALL", "C").env("HOME", dir).current_dir(dir);
    if let Some(owner) = &*OWNER {
        command.uid(owner.user).gid(owner.group);
    }
    command
}

/// Runs a command, which must succeed, and returns what it printed, trimmed.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("can't run {:?}: {error}", command.get_program()),
    };
    assert!(
        output.status.success(),
        "{:?} failed: {}",
        command.get_program(),
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// A temporary folder that belongs to the server's user.
pub fn temp_dir() -> TempDir {
    let dir = match *OWNER {
        // Root's own TMPDIR may be closed to other users.
        Some(_) => TempDir::new_in("/tmp").unwrap(),
        None => TempDir::new().unwrap(),
    };
    hand_over(dir.path());
    dir
}

/// Gives a file or a folder to the server's user.
pub fn hand_over(path: &Path) {
    if let Some(owner) = &*OWNER {
        chown(path, Some(owner.user), Some(owner.group)).unwrap();
    }
}
