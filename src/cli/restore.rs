//! `cliffless restore`: fills an empty directory from a backup or a replica.

use super::progress::{Progress, counted, each_signal};
use super::store::StoreArgs;
use super::{Failure, note, one_line, say};
use crate::archive::{Address, Archive, ArchiveKind, Error, Location, ReadStep};
use crate::model::time::Rfc3339;
use crate::storage::{self, StorageError};

/// How often a restore is tried. A running server may drop what is about to be read of its replica.
const ATTEMPTS: u32 = 3;
const SKIP_DAMAGED: &str = "pass --skip-damaged to restore the rest";

#[derive(clap::Args)]
#[group(id = "restore")]
pub struct Args {
    /// A backup or a replica: a directory, or s3://BUCKET/PREFIX
    #[arg(value_name = "SOURCE")]
    address: Address,

    #[command(flatten)]
    store: StoreArgs,

    /// Restore the sound parts of a backup or replica that is damaged or incomplete
    #[arg(long, env = "CLIFFLESS_SKIP_DAMAGED")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    skip_damaged: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let summary = with_archive(&args.address, |archive| restore(archive, args))?;
    say(summary);
    say("From its first start, retention spares these rows for a while: see `held_until` in the \
         status. Set --retention to suit them.");
    say("Its server sends no notifications until an admin resumes them, on the Alerts page.");
    Ok(())
}

fn restore(archive: &Archive, args: &Args) -> Result<String, Error> {
    if archive.is_unfinished() && archive.complete_at().is_none() && !args.skip_damaged {
        return Err(Error::Damaged(format!("the backup never finished; {SKIP_DAMAGED}")));
    }
    let store = storage::create(&args.store.options(), archive.heir()?);
    let mut store = store.map_err(|error| StorageError::new(args.store.failure(&error)))?;
    warn_of_shortfalls(archive);
    let mut progress = Progress::new("Restoring", archive.rows_to_read());
    let rows = archive.read(Some(&mut store), &mut |ReadStep { rows, damage }| {
        match damage.as_ref().map(one_line) {
            Some(damage) if !args.skip_damaged => {
                return Err(Error::Damaged(format!("{damage}; {SKIP_DAMAGED}")));
            }
            Some(damage) => progress.aside(|| note(format_args!("warning: left out {damage}"))),
            None => {}
        }
        progress.advance(rows);
        Ok(())
    })?;
    store.hold()?;
    store.finish()?;
    let age = match (archive.kind(), archive.complete_at(), archive.last_arrival()) {
        (ArchiveKind::Backup, Some(time), _) => format!(", as backed up at {}", Rfc3339(time)),
        (.., Some(time)) => format!("; the last arrived at {}", Rfc3339(time)),
        _ => String::new(),
    };
    Ok(format!("Restored {} to {}{age}", each_signal(&rows), args.store.data_dir.display()))
}

pub fn with_archive<T>(
    address: &Address,
    mut read: impl FnMut(&Archive) -> Result<T, Error>,
) -> Result<T, Failure> {
    let outcome = Location::open(address).and_then(|location| {
        for _ in 1..ATTEMPTS {
            match read(&Archive::open(&location)?) {
                Err(Error::Changed) => note("It has changed meanwhile; starting again"),
                outcome => return outcome,
            }
        }
        read(&Archive::open(&location)?)
    });
    outcome.map_err(|error| Failure::new(one_line(&error.at(address))))
}

pub fn warn_of_shortfalls(archive: &Archive) {
    match (archive.is_unfinished(), archive.complete_at()) {
        (true, Some(time)) => note(format_args!(
            "warning: the last backup did not finish; this has all of the one at {}",
            Rfc3339(time)
        )),
        (true, None) => note("warning: the backup never finished"),
        (false, _) => {}
    }
    if let count @ 1.. = archive.left_out() {
        let partitions = counted(count as u64, "partitions");
        note(format_args!("warning: it lacks {partitions} that its server had as damaged"));
    }
    let missing = archive.rows_never_sent();
    if missing.iter().any(|rows| *rows > 0) {
        note(format_args!("warning: {} never reached it", each_signal(&missing)));
    }
}
