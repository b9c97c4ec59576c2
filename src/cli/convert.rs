//! `cliffless convert`: copies a store to another engine.

use std::path::{Path, PathBuf};

use super::clickhouse::{self, UrlArgs};
use super::progress::{Progress, each_signal};
use super::store::StoreArgs;
use super::{Failure, note, one_line, say};
use crate::archive::Address;
use crate::storage::{self, Conversion, Damage, EngineKind, Identity, Options};

#[derive(clap::Args)]
#[group(id = "convert")]
pub struct Args {
    #[command(flatten)]
    store: StoreArgs,

    /// The database of the copy
    #[arg(long, env = "CLIFFLESS_TO_ENGINE", value_name = "ENGINE")]
    to_engine: EngineKind,

    /// Where to put the copy: a new or empty directory. Not for ClickHouse
    #[arg(long, env = "CLIFFLESS_TO_DIR", value_name = "DIR")]
    to_dir: Option<PathBuf>,

    #[command(flatten)]
    clickhouse: UrlArgs,

    /// Leave out damaged partitions, rather than stop
    #[arg(long, env = "CLIFFLESS_SKIP_DAMAGED")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    skip_damaged: bool,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let url = args.clickhouse.url(Some(args.to_engine), "--to-engine")?;
    let source = || {
        let source = storage::open_to_convert(&args.store.options());
        let source = source.map_err(|error| args.store.failure(&error))?;
        args.refuse_damage(&source).map(|()| source)
    };
    let (source, advice) = match (url, &args.to_dir) {
        (Some(_), Some(_)) => return Err(Failure::new("--to-dir does not apply to ClickHouse")),
        (None, None) => return Err(Failure::new("say where to put the copy, with --to-dir")),
        (None, Some(dir)) if Address::Directory(dir.clone()).is_within(&args.store.data_dir) => {
            return Err(Failure::new("--to-dir is within --data-dir; choose one beside it"));
        }
        (None, Some(dir)) => {
            source().and_then(|it| args.to_directory(&it, dir).map(|advice| (it, advice)))?
        }
        #[cfg(feature = "clickhouse")]
        (Some(url), None) => {
            source().and_then(|it| args.to_clickhouse(&it, url).map(|advice| (it, advice)))?
        }
        #[cfg(not(feature = "clickhouse"))]
        (Some(_), None) => return Err(clickhouse::left_out()),
    };
    for Damage { partition, cause, .. } in source.damaged() {
        note(format_args!("warning: left out {partition}: {}", one_line(&cause)));
    }
    let (rows, from, to) = (each_signal(&source.rows()), source.engine(), args.to_engine);
    say(format_args!("Converted {rows} from {} to {}, and read them back", from.name(), to.name()));
    say(advice);
    Ok(())
}

/// The methods that convert return the closing message about the copy.
impl Args {
    fn refuse_damage(&self, source: &Conversion) -> Result<(), Failure> {
        match source.damaged().first() {
            Some(Damage { partition, cause, .. }) if !self.skip_damaged => {
                Err(Failure::new(format!(
                    "{partition} is damaged ({}); if `cliffless check --repair` cannot mend it, pass \
                 --skip-damaged to convert the rest",
                    one_line(cause)
                )))
            }
            _ => Ok(()),
        }
    }

    fn to_directory(&self, source: &Conversion, dir: &Path) -> Result<String, Failure> {
        // The copy has no ancestors: its partitions cannot join the old engine's in a replica.
        let identity = Identity::new(self.to_engine, Vec::new()).map_err(Failure::new)?;
        let (options, dir) =
            (Options { data_dir: dir.into(), ..self.store.options() }, dir.display());
        let target = storage::create(&options, identity)
            .map_err(|error| Failure::new(format!("--to-dir {dir} {}", one_line(&error))))?;
        let mut progress = Progress::new("Converting", source.rows().iter().sum());
        let written = source.write(target, self.skip_damaged, &mut |rows| progress.advance(rows));
        drop(progress);
        self.refuse_damage(source)?;
        written.map_err(|fault| Failure::new(one_line(&fault)))?;
        Ok(format!("Serve it with --data-dir {dir}. Its backups and replica need new places."))
    }

    #[cfg(feature = "clickhouse")]
    fn to_clickhouse(&self, source: &Conversion, url: &str) -> Result<String, Failure> {
        let (target, address) = clickhouse::open(url, &self.store.options())?;
        if !target.is_empty().map_err(Failure::new)? {
            return Err(Failure::new(format!(
                "{address} has rows or settings; drop that database, or choose another"
            )));
        }
        // Verify the source first, as what is written to ClickHouse cannot be taken back.
        source.verify();
        self.refuse_damage(source)?;
        let mut progress =
            Progress::new("Writing and reading back", 2 * source.rows().iter().sum::<u64>());
        let written = target.fill_from(source, &mut |rows| progress.advance(rows));
        written.map_err(|fault| {
            Failure::new(format!("{fault}; drop {address} before you try again"))
        })?;
        Ok("Serve it with --engine clickhouse and a --retention that suits its rows' ages.".into())
    }
}
