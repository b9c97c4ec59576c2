//! Finds the files that a log has been rotated into, and their order.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::place::Place;
use crate::cli::import::Input;
use crate::model::Nanos;
use crate::model::time::{self, SECOND};

/// How long a file is still read after it was renamed or written. Workers reopen a log one by one.
const LINGER: Nanos = 5 * SECOND;

/// One of the files that a log has been, open and with its contents in plain form.
pub struct Generation {
    pub file: File,
    /// The inode that it has under its name.
    pub inode: u64,
    /// When it was last written, if it has been inflated into a copy.
    frozen_at: Option<Nanos>,
}

/// A log's name, and a path at which a compressed generation may be inflated.
pub struct Log {
    pub path: PathBuf,
    pub scratch: PathBuf,
}

fn modified(metadata: &Metadata) -> Nanos {
    metadata.mtime().saturating_mul(SECOND).saturating_add(metadata.mtime_nsec())
}

impl Generation {
    pub fn modified(&self) -> io::Result<Nanos> {
        self.frozen_at.map_or_else(|| Ok(modified(&self.file.metadata()?)), Ok)
    }

    /// Whether its writers may be taken to have left it, if there is a later one.
    pub fn is_at_rest(&self) -> io::Result<bool> {
        let changed = self.file.metadata()?.ctime().saturating_mul(SECOND);
        Ok(self.frozen_at.is_some() || time::now().abs_diff(changed) >= LINGER as u64)
    }

    pub fn start(&self) -> io::Result<Place> {
        Ok(Place::start(self.inode, self.modified()?))
    }
}

impl Log {
    /// The file that now has the log's name, if there is one.
    pub fn live(&self) -> io::Result<Option<Generation>> {
        match self.open(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            opened => opened.map(Some),
        }
    }

    fn open(&self, path: &Path) -> io::Result<Generation> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file; send a pipe without --follow"));
        }
        let file = File::open(path)?;
        if path == self.path || !path.extension().is_some_and(|it| it == "gz" || it == "zst") {
            return Ok(Generation { inode: file.metadata()?.ino(), file, frozen_at: None });
        }
        let mut copy = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(&self.scratch)?;
        fs::remove_file(&self.scratch)?;
        io::copy(&mut Input::decoding(file), &mut copy)?;
        Ok(Generation { file: copy, inode: metadata.ino(), frozen_at: Some(modified(&metadata)) })
    }

    /// Whether a path is the log's with a number or a date, such as `app.log.1`, `app.log-20270104.gz`
    /// or `app-2027-01-04.log`.
    pub fn is_rotated_into(&self, path: &Path) -> bool {
        let [name, stem, other] = [self.path.file_name(), self.path.file_stem(), path.file_name()]
            .map(|it| it.unwrap_or_default().to_string_lossy());
        let other = other.trim_end_matches(".gz").trim_end_matches(".zst");
        let dated = || {
            other.strip_prefix(&*stem)?.strip_suffix(&name[stem.len()..]).filter(|it| it.len() > 8)
        };
        let is_mark = |mark: &str| {
            mark.starts_with(['.', '-', '_'])
                && mark.bytes().all(|it| b"0123456789.-_T".contains(&it))
        };
        path.parent() == self.path.parent()
            && other.strip_prefix(&*name).or_else(dated).is_some_and(is_mark)
    }

    /// The other files in the log's directory, oldest first, each with whether it is a rotated one.
    fn neighbours(&self) -> Vec<(PathBuf, Metadata, bool)> {
        let entries = self
            .path
            .parent()
            .and_then(|dir| fs::read_dir(dir).ok())
            .into_iter()
            .flatten()
            .flatten();
        let described = entries.filter_map(|it| {
            Some((it.path(), it.metadata().ok()?, self.is_rotated_into(&it.path())))
        });
        let mut all =
            Vec::from_iter(described.filter(|(path, it, _)| it.is_file() && *path != self.path));
        all.sort_by_key(|(_, metadata, _)| modified(metadata));
        all
    }

    /// The file that holds a place: the same one under any name, or else a copy of it.
    pub fn find(&self, place: &Place) -> io::Result<Option<Generation>> {
        let (same, copied): (Vec<_>, Vec<_>) = self
            .live()?
            .into_iter()
            .filter(|it| place.is_in(&it.file))
            .partition(|it| it.inode == place.inode);
        let mut others = self.neighbours();
        others.retain(|(_, it, is_rotated)| {
            modified(it) >= place.modified && (*is_rotated || it.ino() == place.inode)
        });
        others.sort_by_key(|(_, metadata, _)| metadata.ino() != place.inode);
        let others = others.iter().filter_map(|(path, ..)| self.open(path).ok());
        Ok(same.into_iter().chain(others.filter(|it| place.is_in(&it.file))).chain(copied).next())
    }

    /// The file that came after a place's, if its writer has begun one.
    pub fn after(&self, place: &Place, is_lost: bool) -> io::Result<Option<Generation>> {
        let live = self.live()?;
        if !is_lost && live.as_ref().is_some_and(|live| live.inode == place.inode) {
            return Ok(None);
        }
        let is_later = |(_, it, is_rotated): &(_, Metadata, bool)| {
            *is_rotated && modified(it) > place.modified && it.ino() != place.inode
        };
        match self.neighbours().into_iter().find(is_later) {
            Some((path, ..)) => self.open(&path).map(Some),
            None => {
                Ok(live.filter(|it| is_lost || it.file.metadata().is_ok_and(|it| it.len() > 0)))
            }
        }
    }
}
