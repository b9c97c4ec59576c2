//! Deletes the half-written objects that a kill leaves in a directory.
//!
//! Such a file is named `<key>#<number>`, and no listing shows it. It may hold what is later erased.

use std::path::Path;
use std::{fs, io};

use super::index;

/// The most levels of folders in a key.
const DEPTH_MAX: usize = 3;

pub fn remove(root: &Path) -> io::Result<()> {
    remove_under(root, "")
}

fn remove_under(dir: &Path, prefix: &str) -> io::Result<()> {
    let is_own = |key: &str| [index::KEY, index::SPARE_KEY].contains(&key) || index::is_own(key);
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let key = format!("{prefix}{}", entry.file_name().to_string_lossy());
        if entry.file_type()?.is_dir() {
            if prefix.matches('/').count() < DEPTH_MAX
                && (!prefix.is_empty() || index::is_writer(&key))
            {
                remove_under(&entry.path(), &format!("{key}/"))?;
            }
        } else if key.rsplit_once('#').is_some_and(|(key, _)| is_own(key)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
