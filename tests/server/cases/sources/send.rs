//! `cliffless send`: from a pipe, from files, and from files that it follows.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use super::lines::FILE;
use super::*;
use crate::otlp::Signal;

conformance!(embedded:
    files_and_a_pipe_give_the_records_that_a_post_does,
    following_sends_each_line_once_across_rotations_and_kills,
);

/// A `send` that ends with the test.
struct Running(Child);

impl Running {
    fn start(server: &Server, words: &str) -> Self {
        let line = format!("send --service app --url {} {words}", server.http_url);
        let mut command = cliffless(&Vec::from_iter(line.split_whitespace()));
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn wait_for(server: &Server, rows: usize) {
    eventually(&format!("{rows} logs are stored"), || {
        (server.rows(Signal::Logs) >= rows).then_some(())
    });
}

fn files_and_a_pipe_give_the_records_that_a_post_does(engine: Engine) {
    // The limit makes it send in halves.
    let (server, twin) =
        (Server::with_flags(engine, "--max-request-size 1KiB"), Server::start(engine));
    let (dir, url) = (tempfile::tempdir().unwrap(), &server.http_url);
    let path = dir.path().join("app.log.gz");
    let utf16 = Vec::from_iter(format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes));
    fs::write(&path, Compression::Gzip.apply(&utf16)).unwrap();
    let printed = fails(&format!("send --url {url} /nowhere.log {}", path.display()));
    assert!(
        printed.contains("Sent 18 logs") && printed.contains("cannot read /nowhere.log"),
        "{printed}"
    );
    twin.push("/v1/lines", &[], FILE.as_bytes());
    assert_eq!(server.bodies(), twin.bodies());

    let mut pipe = Running::start(&server, "");
    let mut input = pipe.0.stdin.take().unwrap();
    input.write_all(b"while the pipe is open\nand half a ").unwrap();
    wait_for(&server, 19);
    input.write_all(b"line").unwrap();
    drop(input);
    assert!(pipe.0.wait().unwrap().success());
    assert_eq!(server.bodies()[18..], ["while the pipe is open", "and half a line"]);
}

/// A log that is written a few numbered lines at a time.
struct Log {
    path: PathBuf,
    lines: usize,
}

impl Log {
    fn write_to(&mut self, path: &Path) {
        let text = String::from_iter((self.lines..self.lines + 3).map(|it| format!("line {it}\n")));
        File::options()
            .create(true)
            .append(true)
            .open(path)
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        self.lines += 3;
        // Files are put in order by their times, which must differ.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }

    fn write(&mut self) {
        self.write_to(&self.path.clone());
    }

    fn older(&self, suffix: &str) -> PathBuf {
        self.path.with_extension(format!("log.{suffix}"))
    }
}

fn following_sends_each_line_once_across_rotations_and_kills(engine: Engine) {
    let (server, dir) = (Server::start(engine), tempfile::tempdir().unwrap());
    let mut log = Log { path: dir.path().join("app.log"), lines: 0 };
    let words = format!("--follow --state-dir {0}/state {0}/app.log", dir.path().display());
    let follower = Running::start(&server, &words);
    log.write();
    wait_for(&server, log.lines);
    assert!(
        fails(&format!("send --url {} {words}", server.http_url))
            .contains("another `cliffless send`")
    );

    let both = format!("send --url {} {words} {}", server.http_url, log.older("1").display());
    assert!(fails(&both.replace("/state", "/other")).contains("app.log.1 is a rotation"));

    // It is renamed, and one of its writers goes on in it after another has begun the new one.
    fs::rename(&log.path, log.older("1")).unwrap();
    fs::write(&log.path, "line 6\n").unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    log.write_to(&log.older("1"));
    log.lines += 1;
    wait_for(&server, log.lines);

    // It is copied and emptied, with lines that have not been sent.
    drop(follower);
    log.write();
    fs::copy(&log.path, log.older("2")).unwrap();
    File::create(&log.path).unwrap();
    log.write();
    // This one dies after the server has stored a request, and before it can note that.
    let mut follower =
        Running::start(&server, &format!("{words} CLIFFLESS_TEST_FAILPOINT=lines-sent,1"));
    assert_eq!(follower.0.wait().unwrap().code(), None);

    // It is rotated twice meanwhile, and the first is compressed.
    log.write();
    let packed = Compression::Gzip.apply(&fs::read(&log.path).unwrap());
    fs::write(log.older("3.gz"), packed).and_then(|()| fs::remove_file(&log.path)).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(20));
    log.write_to(&log.older("4"));
    log.write();
    let _follower = Running::start(&server, &words);
    eventually("the last line is stored", || {
        server.bodies().contains(&format!("line {}", log.lines - 1)).then_some(())
    });
    assert_eq!(server.bodies(), Vec::from_iter((0..log.lines).map(|it| format!("line {it}"))));
}
