//! Runs `initdb` once in a process, since a copy of its work is several times cheaper.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::programs::{hand_over, output, program, temp_dir};

/// Kept in memory, because a static is never dropped and so would leave its folder behind.
static TEMPLATE: LazyLock<Entry> = LazyLock::new(|| {
    let dir = temp_dir();
    let mut initdb = program("initdb", dir.path());
    initdb.args(["--pgdata=data", "--username=postgres", "--auth=trust"]);
    initdb.args(["--encoding=UTF8", "--no-locale"]);
    initdb.args(["--wal-segsize=1", "--no-sync"]);
    output(&mut initdb);
    Entry::read(&dir.path().join("data"))
});

/// Creates a new data directory at `path`.
pub fn copy_to(path: &Path) {
    TEMPLATE.write(path);
}

enum Entry {
    File(Vec<u8>),
    Folder(Vec<(PathBuf, Entry)>),
}

impl Entry {
    fn read(path: &Path) -> Self {
        if path.is_file() {
            return Self::File(fs::read(path).unwrap());
        }
        let mut entries = Vec::new();
        for entry in fs::read_dir(path).unwrap() {
            let entry = entry.unwrap();
            entries.push((entry.file_name().into(), Self::read(&entry.path())));
        }
        Self::Folder(entries)
    }

    fn write(&self, path: &Path) {
        match self {
            Self::File(bytes) => fs::write(path, bytes).unwrap(),
            Self::Folder(entries) => {
                DirBuilder::new().mode(0o700).create(path).unwrap();
                for (name, entry) in entries {
                    entry.write(&path.join(name));
                }
            }
        }
        hand_over(path);
    }
}
