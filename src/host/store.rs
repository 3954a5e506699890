//! Keeps the engine's memory on disk. A slow, full or read-only disk never holds up a drain.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use atomic_write_file::AtomicWriteFile;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::engine::Memory;
use crate::report::{Complaint, log};

const VERSION: u32 = 1;
const LARGEST: u64 = 16 << 20;
/// How long a step waits for the disk before it takes effect all the same.
const PATIENCE: Duration = Duration::from_millis(250);

/// What is stored, with the version of its format beside its own fields.
#[derive(Serialize, Deserialize)]
pub struct Versioned<T> {
    pub version: u32,
    #[serde(flatten)]
    pub content: T,
}

pub fn read<T: DeserializeOwned>(file: &Path, newest: u32) -> io::Result<T> {
    let text = super::read_text(file, LARGEST)?;
    let Versioned { version, content: () } = serde_json::from_str(&text)?;
    if version > newest {
        return Err(io::Error::other(format!("a later release wrote it, in format {version}")));
    }
    Ok(serde_json::from_str(&text)?)
}

pub fn write_atomically(file: &Path, bytes: &[u8]) -> io::Result<()> {
    file.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut replacement = AtomicWriteFile::open(file)?;
    replacement.write_all(bytes)?;
    replacement.commit()
}

pub struct Store {
    wanted: watch::Sender<(u64, Vec<u8>)>,
    /// The number of the last write to have been tried.
    tried: watch::Receiver<u64>,
}

impl Store {
    pub fn open(directory: &Path, complaint: Complaint) -> (Store, Memory) {
        let file = directory.join("state.json");
        let memory = read(&file, VERSION).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::NotFound {
                let aside = file.with_extension("unreadable");
                let kept = fs::rename(&file, &aside)
                    .map_or(String::new(), |()| format!("; it is kept as {}", aside.display()));
                log::warning(format!("starting afresh, as {} cannot be read: {error}{kept}", file.display()));
            }
            Memory::default()
        });
        let ((wanted, to_write), (report, tried)) = (watch::channel(Default::default()), watch::channel(0));
        tokio::spawn(keep_writing(file, to_write, report, complaint));
        (Store { wanted, tried }, memory)
    }

    pub fn save_soon(&self, memory: &Memory) {
        let Ok(bytes) = serde_json::to_vec(&Versioned { version: VERSION, content: memory }) else { return };
        self.wanted.send_if_modified(|(number, wanted)| {
            let differs = *wanted != bytes;
            (*number, *wanted) = (*number + u64::from(differs), bytes);
            differs
        });
    }

    pub async fn save(&mut self, memory: &Memory) {
        self.save_soon(memory);
        let number = self.wanted.borrow().0;
        let _ = tokio::time::timeout(PATIENCE, self.tried.wait_for(|tried| *tried >= number)).await;
    }
}

async fn keep_writing(
    file: PathBuf,
    mut wanted: watch::Receiver<(u64, Vec<u8>)>,
    tried: watch::Sender<u64>,
    mut complaint: Complaint,
) {
    while wanted.changed().await.is_ok() {
        let ((number, bytes), target) = (wanted.borrow_and_update().clone(), file.clone());
        let written = tokio::task::spawn_blocking(move || write_atomically(&target, &bytes)).await;
        complaint.note(written.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
            format!("cannot write {}: {error}; drains go on, but a restart would forget them", file.display())
        }));
        tried.send_replace(number);
    }
}
