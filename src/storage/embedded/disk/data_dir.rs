//! The data directory's lock and its format marker.

use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::files::{self, At};
use super::settings::SettingsFile;
use crate::model::Signal;
use crate::storage::{Identity, OpenError, StorageError, permissions};

const FORMAT_FILE: &str = "format.json";
/// A marker that exists while a restore or a conversion fills the directory.
const FILLING_FILE: &str = "filling";
const LOCK_FILE: &str = "lock";

/// A data directory that this process alone may use, until it is dropped.
pub struct DataDir {
    path: PathBuf,
    /// The identity of the store in it, or `None` for a new directory.
    pub identity: Option<Identity>,
    _lock: File,
}

impl DataDir {
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        fs::create_dir_all(path).map_err(OpenError::Unwritable)?;
        let path = path.canonicalize().map_err(OpenError::Unwritable)?;
        // A volume's root may hold `lost+found`, and a first start may have been cut short.
        let ours = |entry: &PathBuf| {
            let name = entry.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with('.') || [LOCK_FILE, "format.tmp", "lost+found"].contains(&&*name)
        };
        if !path.join(FORMAT_FILE).exists() && !files::list(&path)?.iter().all(ours) {
            let is_unfinished = path.join(FILLING_FILE).exists();
            return Err(if is_unfinished { OpenError::Unfinished } else { OpenError::Foreign });
        }
        // Check the format before the lock file is made too, so that a newer format is left
        // untouched.
        Self::identity_of(&path)?;
        let mut options = File::options();
        let lock = options.create(true).append(true).open(path.join(LOCK_FILE));
        let lock = lock.map_err(OpenError::Unwritable)?;
        match lock.try_lock() {
            Ok(()) => {
                let identity = Self::identity_of(&path)?;
                permissions::make_private(&path);
                Ok(Self { identity, path, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => Err(OpenError::Locked),
            Err(TryLockError::Error(cause)) => Err(OpenError::Unwritable(cause)),
        }
    }

    pub fn identity_of(dir: &Path) -> Result<Option<Identity>, OpenError> {
        let path = dir.join(FORMAT_FILE);
        let text = match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            text => text.at(&path)?,
        };
        Identity::check_format(&text)?;
        Ok(Some(serde_json::from_slice(&text).map_err(StorageError::corruption).at(&path)?))
    }

    /// Marks a new directory as a store, or raises an older one's format. That comes before any
    /// other change, so that no older version opens what this one has written.
    pub fn write_identity(&self, identity: &Identity) -> Result<(), StorageError> {
        let path = self.path.join(FORMAT_FILE);
        if self.identity.as_ref().is_some_and(|stored| stored.format == identity.format) {
            return Ok(());
        }
        files::replace(
            &path,
            (serde_json::to_string(identity).map_err(StorageError::new)? + "\n").as_bytes(),
        )?;
        files::sync_parent(&self.path)
    }

    pub fn filling_marker(&self) -> PathBuf {
        self.path.join(FILLING_FILE)
    }

    /// Creates the subdirectories, and empties the scratch one.
    pub fn prepare(&self) -> Result<(), StorageError> {
        files::create_empty(&self.scratch())?;
        for dir in Signal::ALL.map(|signal| self.of(signal)) {
            fs::create_dir_all(&dir).at(&dir)?;
        }
        files::sync(&self.path)
    }

    /// Removes the subdirectories with all that they hold, the settings and the lock.
    pub fn erase(&self) -> Result<(), StorageError> {
        let dirs = Signal::ALL.map(|signal| self.of(signal));
        dirs.iter().chain([&self.scratch()]).try_for_each(|dir| files::remove(dir))?;
        files::remove_file(self.settings().path())?;
        files::remove_file(&self.path.join(LOCK_FILE))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn settings(&self) -> SettingsFile {
        SettingsFile::in_dir(&self.path)
    }

    /// Where a signal's partitions are.
    pub fn of(&self, signal: Signal) -> PathBuf {
        self.path.join(signal.name())
    }

    /// The directory for temporary files, which each start empties.
    pub fn scratch(&self) -> PathBuf {
        self.path.join("scratch")
    }

    /// Where the copies of damaged logs are kept.
    pub fn salvage(&self) -> PathBuf {
        self.path.join("salvage")
    }

    /// Where a database may put what does not fit in its memory.
    pub fn spill(&self) -> PathBuf {
        self.scratch().join("spill")
    }

    /// The bytes that this process may still write, if the file system reports that.
    pub fn free_bytes(&self) -> Option<u64> {
        let disk = rustix::fs::statvfs(&self.path).ok().filter(|disk| disk.f_blocks > 0)?;
        Some(disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// The size of the file system, or 0 if it reports none.
    pub fn file_system_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.path)
            .map_or(0, |disk| disk.f_blocks.saturating_mul(disk.f_frsize))
    }

    /// Finds out whether the disk takes a write, and syncs it.
    pub fn probe(&self) -> Result<(), StorageError> {
        let path = self.scratch().join("probe");
        let written = fs::write(&path, [1; 4096]).at(&path).and_then(|()| files::sync(&path));
        written.and(fs::remove_file(&path).at(&path))
    }
}

impl Drop for DataDir {
    fn drop(&mut self) {
        hand_back(&self.path);
    }
}

/// Returns new files to the store's owner, so that the server can read what the like of `sudo
/// cliffless check --repair` wrote.
pub fn hand_back(dir: &Path) {
    permissions::hand_back(dir, &dir.join(FORMAT_FILE));
}
