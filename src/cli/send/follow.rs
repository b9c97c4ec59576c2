//! Follows files: sends what is added to each, and moves on when one is rotated.
//!
//! The place is saved before and after each request. After a kill, the request in between is made
//! again to the byte, so that the server knows it for a retry and stores it once.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Instant;

use super::place::{Bookmark, Place};
use super::rotation::{Generation, Log};
use super::shipper::{CHUNK_BYTES, HELD_BYTES_MAX, QUIET, Shipper};
use crate::cli::{Failure, note};
use crate::failpoint::failpoint;
use crate::formats::lines;
use crate::model::time;

struct Follower {
    log: Log,
    bookmark: Bookmark,
    place: Option<Place>,
    reading: Option<Generation>,
    /// The size of the file that is being read, and when it was first seen to have that.
    grown: (u64, Instant),
    /// The last trouble that was reported.
    warning: String,
}

enum Setback {
    File(io::Error),
    Server(Failure),
}

impl From<io::Error> for Setback {
    fn from(cause: io::Error) -> Self {
        Self::File(cause)
    }
}

/// Follows `files` until the process is stopped, or the server refuses for good.
pub fn run(files: &[PathBuf], state_dir: &Path, shipper: &mut Shipper) -> Result<(), Failure> {
    let start = |path: &PathBuf| {
        let failure = |cause| Failure::new(format!("cannot follow {}: {cause}", path.display()));
        Follower::new(path, state_dir, shipper.url()).map_err(failure)
    };
    let mut followers = files.iter().map(start).collect::<Result<Vec<_>, _>>()?;
    let logs = || followers.iter().map(|follower| &follower.log);
    if let Some(old) = logs().find(|old| logs().any(|log| log.is_rotated_into(&old.path))) {
        return Err(Failure::new(format!(
            "{} is a rotation of another of the files, whose lines would be sent twice; send it \
             once, without --follow",
            old.path.display()
        )));
    }
    loop {
        let mut is_behind = false;
        for follower in &mut followers {
            shipper.set_file(Some(&follower.log.path));
            match follower.step(shipper) {
                Ok(has_more) => is_behind |= has_more,
                Err(Setback::Server(failure)) => return Err(failure),
                Err(Setback::File(cause)) => follower.warn(format!("{cause}; trying again")),
            }
        }
        if !is_behind {
            thread::sleep(QUIET / 4);
        }
    }
}

impl Follower {
    fn new(path: &Path, state_dir: &Path, url: &str) -> io::Result<Self> {
        let in_state = |cause| io::Error::other(format!("in {}: {cause}", state_dir.display()));
        let path = std::path::absolute(path)?;
        let bookmark = Bookmark::open(state_dir, &path, url).map_err(in_state)?;
        let (log, place) =
            (Log { path, scratch: bookmark.path.with_extension("copy") }, bookmark.read());
        let (grown, warning) = ((0, Instant::now()), String::new());
        let mut new =
            Self { place: place.map_err(in_state)?, log, bookmark, reading: None, grown, warning };
        match new.log.live()? {
            Some(live) => lines::check_start(&read(&live, 0, 4)?).map_err(io::Error::other)?,
            None => new.warn("it is not there; waiting for it".into()),
        }
        Ok(new)
    }

    fn warn(&mut self, warning: String) {
        if warning != self.warning {
            note(format_args!("warning: {}: {warning}", self.log.path.display()));
        }
        self.warning = warning;
    }

    /// Sends one request's worth, and gives whether more is waiting.
    fn step(&mut self, shipper: &mut Shipper) -> Result<bool, Setback> {
        let Some((generation, mut place)) = self.locate()? else { return Ok(false) };
        let size = generation.file.metadata()?.len();
        if size != self.grown.0 {
            self.grown = (size, Instant::now());
        }
        place.modified = generation.modified()?;
        let is_quiet = self.grown.1.elapsed() >= QUIET;
        let is_left = is_quiet && generation.is_at_rest()?;
        let next = if is_left { self.log.after(&place, false)? } else { None };

        let start = place.sending.map_or(place.offset, |(start, _)| start);
        let cut = |bytes_max: usize| {
            let text = read(&generation, start, bytes_max)?;
            let is_all = start + text.len() as u64 == size;
            let (state, now) = ((is_all && next.is_some(), is_all && is_quiet), time::now());
            let (state, time) =
                place.sending.map_or((state, now), |(_, time)| ((true, true), time));
            io::Result::Ok((shipper.cut(&text, state, time), text))
        };
        let (chunk, text) = match cut(place
            .sending
            .map_or(CHUNK_BYTES, |_| (place.offset - start) as usize))?
        {
            (chunk, text) if chunk.length == 0 && text.len() == CHUNK_BYTES => cut(HELD_BYTES_MAX)?,
            usual => usual,
        };
        // The file may have been emptied and written anew while it was read.
        if !place.is_in(&generation.file) {
            return Ok(true);
        }
        if chunk.length > 0 {
            place.offset = start + chunk.length as u64;
            place.head = Place::head_of(&generation.file, place.offset)?;
            self.save(Place { sending: Some((start, chunk.time)), ..place })?;
            shipper.send(chunk, &text).map_err(Setback::Server)?;
            failpoint("lines-sent");
            self.save(Place { sending: None, ..place })?;
        }
        match next.filter(|_| {
            place.offset == size && generation.modified().is_ok_and(|it| it == place.modified)
        }) {
            Some(next) => self.save(next.start()?).map(|()| self.reading = Some(next))?,
            None => self.reading = Some(generation),
        }
        Ok(text.len() >= CHUNK_BYTES)
    }

    /// Takes the file that holds the place, which is the one being read unless that was truncated.
    fn locate(&mut self) -> io::Result<Option<(Generation, Place)>> {
        let found = match (self.reading.take(), self.place) {
            (Some(reading), Some(place)) if place.is_in(&reading.file) => {
                return Ok(Some((reading, place)));
            }
            (_, Some(place)) => match self.log.find(&place)? {
                Some(found) => {
                    self.place = Some(Place { inode: found.inode, ..place });
                    return Ok(Some(found).zip(self.place));
                }
                None => self.log.after(&place, true)?,
            },
            (_, None) => self.log.live()?,
        };
        let Some(found) = found else { return Ok(None) };
        if self.place.is_some() {
            self.warn(
                "it was emptied or replaced, and no copy is beside it; any unsent lines are lost"
                    .into(),
            );
        }
        let place = found.start()?;
        self.save(place).map(|()| Some((found, place)))
    }

    fn save(&mut self, place: Place) -> io::Result<()> {
        self.place = Some(place);
        self.bookmark.write(&place)
    }
}

fn read(
    Generation { file, .. }: &Generation,
    offset: u64,
    bytes_max: usize,
) -> io::Result<Vec<u8>> {
    let mut text =
        vec![0; file.metadata()?.len().saturating_sub(offset).min(bytes_max as u64) as usize];
    file.read_exact_at(&mut text, offset).map(|()| text)
}
