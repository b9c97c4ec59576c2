//! How far a followed file has been sent, and the small file that remembers that.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::cli::Failure;
use crate::model::Nanos;

/// How much of a file's start identifies it. Its inode alone does not, as those are used again.
const HEAD_BYTES: u64 = 1024;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Place {
    pub inode: u64,
    /// When the file was last written, as of the last look.
    pub modified: Nanos,
    /// How many bytes have been stored, or are being sent.
    pub offset: u64,
    /// The hash of the file's first bytes, up to the offset.
    pub head: u64,
    /// The start of the request that is being sent, and its time. After a kill it is sent again.
    pub sending: Option<(u64, Nanos)>,
}

impl Place {
    /// The place before a file's first byte.
    pub fn start(inode: u64, modified: Nanos) -> Self {
        Self { inode, modified, head: xxh3_64(b""), ..Self::default() }
    }

    pub fn head_of(file: &File, offset: u64) -> io::Result<u64> {
        let mut head = vec![0; offset.min(HEAD_BYTES) as usize];
        file.read_exact_at(&mut head, 0).map(|()| xxh3_64(&head))
    }

    /// Whether a file still starts with what has been sent.
    pub fn is_in(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|it| it.len() >= self.offset)
            && Self::head_of(file, self.offset).is_ok_and(|head| head == self.head)
    }
}

pub fn default_dir() -> Result<PathBuf, Failure> {
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let base =
        || variable("XDG_STATE_HOME").or_else(|| Some(variable("HOME")?.join(".local/state")));
    let dir = variable("STATE_DIRECTORY").or_else(|| Some(base()?.join("cliffless")));
    dir.ok_or_else(|| Failure::new("there is no home directory; set --state-dir"))
}

/// The record of one followed file's place, which one process at a time may hold.
pub struct Bookmark {
    pub path: PathBuf,
    _lock: File,
}

impl Bookmark {
    pub fn open(dir: &Path, followed: &Path, url: &str) -> io::Result<Self> {
        let hash =
            xxh3_64_with_seed(followed.as_os_str().as_encoded_bytes(), xxh3_64(url.as_bytes()));
        let path = dir.join(format!("send-{hash:016x}.json"));
        let lock =
            fs::create_dir_all(dir).and_then(|()| File::create(path.with_extension("lock")))?;
        lock.try_lock().map_err(|_| io::Error::other("another `cliffless send` follows it"))?;
        Ok(Self { path, _lock: lock })
    }

    pub fn read(&self) -> io::Result<Option<Place>> {
        match fs::read(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Ok(Some(serde_json::from_slice(&text?)?)),
        }
    }

    pub fn write(&self, place: &Place) -> io::Result<()> {
        let temporary = self.path.with_extension("new");
        let mut file = File::create(&temporary)?;
        file.write_all(&serde_json::to_vec(place)?).and_then(|()| file.sync_data())?;
        fs::rename(temporary, &self.path)
    }
}
