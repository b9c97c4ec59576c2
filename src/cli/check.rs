//! `cliffless check`: verifies a store, and rebuilds what can be derived from its rows.

use indicatif::ProgressBar;

use super::progress::{Progress, each_signal};
use super::restore;
use super::store::StoreArgs;
use super::{Failure, one_line, say};
use crate::archive::{Address, Archive, ArchiveKind, ReadStep};
use crate::storage::{self, Finding, Verdict};

#[derive(clap::Args)]
#[group(id = "check")]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// Rebuild damaged rollups, indexes and manifests, and quarantine partitions whose rows are
    /// damaged. Nothing is deleted
    #[arg(long, env = "CLIFFLESS_REPAIR", value_parser = clap::builder::BoolishValueParser::new())]
    repair: bool,
}

#[derive(Default)]
struct Totals {
    sound: u64,
    rows: u64,
    repaired: u64,
    repairable: u64,
    lost: u64,
}

impl Totals {
    /// Counts a partition's verdict, and gives the line to print about it, if any.
    fn add(&mut self, verdict: Verdict) -> Option<String> {
        let (count, text) = match verdict {
            Verdict::Sound { rows } => {
                (self.sound, self.rows) = (self.sound + 1, self.rows + rows);
                return None;
            }
            Verdict::Repaired(cause) => (&mut self.repaired, format!("repaired: {cause}")),
            Verdict::Repairable(cause) => (&mut self.repairable, format!("repairable: {cause}")),
            Verdict::Lost(cause) => (&mut self.lost, format!("its rows are damaged: {cause}")),
            Verdict::Salvaged { documents } => (
                &mut self.repaired,
                format!(
                    "kept {documents} sound settings; look over the tokens, rules and channels"
                ),
            ),
            Verdict::GapBefore { missing_rows } => {
                (&mut self.lost, format!("the {missing_rows} rows before it are missing"))
            }
        };
        *count += 1;
        Some(one_line(&text))
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let dir = &args.store.data_dir;
    match dir.to_str().map(str::parse) {
        Some(Ok(bucket @ Address::S3 { .. })) => archive(&bucket, args.repair),
        Some(Ok(Address::Directory(dir))) if Archive::is_in(&dir) => {
            archive(&Address::Directory(dir), args.repair)
        }
        _ => store(args),
    }
}

fn archive(address: &Address, repair: bool) -> Result<(), Failure> {
    if repair {
        return Err(Failure::new(format!("--repair mends stores only; {address} is a copy")));
    }
    let (kind, rows, damaged) = restore::with_archive(address, |archive: &Archive| {
        restore::warn_of_shortfalls(archive);
        let (mut progress, mut damaged) = (Progress::new("Verifying", archive.rows_to_read()), 0);
        let rows = archive.read(None, &mut |ReadStep { rows, damage }| {
            damage.iter().for_each(|damage| progress.aside(|| say(one_line(damage))));
            damaged += u64::from(damage.is_some());
            progress.advance(rows);
            Ok(())
        })?;
        Ok((
            archive.kind(),
            rows,
            damaged + u64::from(archive.is_unfinished() || archive.left_out() > 0),
        ))
    })?;
    say(format_args!("Sound in this {kind}: {}", each_signal(&rows)));
    match damaged {
        0 => Ok(()),
        _ => Err(Failure::new(format!(
            "the {kind} is not whole; if its server still has the rows, delete any files that are \
             named above, and {}",
            match kind {
                ArchiveKind::Backup => "run `cliffless backup` again",
                ArchiveKind::Replica => "restart the server",
            }
        ))),
    }
}

fn store(args: &Args) -> Result<(), Failure> {
    let (mut totals, spinner) = (Totals::default(), ProgressBar::new_spinner());
    let say = |line: String| spinner.suspend(|| say(line));
    let checked = storage::check(&args.store.options(), args.repair, &mut |finding| {
        let Finding { partition, verdict } = finding;
        totals.add(verdict).into_iter().for_each(|text| say(format!("{partition}: {text}")));
        spinner.set_message(partition);
    });
    spinner.finish_and_clear();
    checked.map_err(|error| args.store.failure(&error))?;

    let Totals { sound, rows, repaired, repairable, lost } = totals;
    say(format!(
        "Partitions: {sound} sound ({rows} rows), {repaired} repaired, {repairable} repairable, \
         {lost} damaged or missing"
    ));
    match (repairable, lost, args.repair) {
        (0, 0, _) => Ok(()),
        (.., false) => Err(Failure::new("the store is damaged; run this again with --repair")),
        (0, _, true) => Err(Failure::new(
            "some rows are lost, and a server will serve the rest; to get them back, copy their \
             partitions from a backup",
        )),
        (.., true) => Err(Failure::new("a repair failed; see to its cause, and run this again")),
    }
}
