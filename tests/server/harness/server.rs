//! A server process on a directory and ports of its own, which ends with the test.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::command::cliffless;
use super::{Client, Database, PATIENCE, eventually, succeeds};

/// A value of `--engine`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Engine(pub &'static str);

pub const CLICKHOUSE: Engine = Engine("clickhouse");

pub struct Server {
    // Declared first, so that the process ends before its directory is removed.
    process: Process,
    client: Client,
    /// What it printed when it became ready.
    pub banner: Vec<String>,
    flags: String,
    /// The program that runs it, with its arguments, or nothing.
    runner: String,
    directory: TempDir,
    /// In place of the directory.
    pub database: Option<Arc<Database>>,
}

impl Server {
    pub fn start(engine: Engine) -> Self {
        Self::with_flags(engine, "")
    }

    /// A word such as `CLIFFLESS_TEST_CLOCK=…` sets a variable.
    pub fn with_flags(engine: Engine, flags: &str) -> Self {
        match engine {
            CLICKHOUSE => Self::on(&Database::create(), flags),
            _ => Self::under(&std::env::temp_dir(), engine, flags),
        }
    }

    pub fn on(database: &Arc<Database>, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let process = spawn("", directory.path(), Some(database), flags);
        let (client, banner) = process.ready().expect("the server starts");
        Self {
            process,
            client,
            banner,
            flags: flags.into(),
            runner: String::new(),
            directory,
            database: Some(database.clone()),
        }
    }

    pub fn under(parent: &Path, engine: Engine, flags: &str) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        Self::within("", directory, &format!("--engine {}", engine.0), flags)
    }

    /// Has `runner`, such as `strace -D`, make this start and each later one. The server must keep
    /// that program's process id.
    pub fn run_by(runner: &str, engine: Engine, flags: &str) -> Self {
        Self::within(runner, tempfile::tempdir().unwrap(), &format!("--engine {}", engine.0), flags)
    }

    /// On the store that `command` makes in the directory that is put after it.
    #[track_caller]
    pub fn on_result_of(command: &str, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        succeeds(&format!("{command} {}", directory.path().join("data").display()));
        Self::within("", directory, "", flags)
    }

    /// On a store that it moves from there.
    pub fn on_directory(store: &Path, flags: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        std::fs::rename(store, directory.path().join("data")).unwrap();
        Self::within("", directory, "", flags)
    }

    fn within(runner: &str, directory: TempDir, first_flags: &str, flags: &str) -> Self {
        let process =
            spawn(runner, &directory.path().join("data"), None, &format!("{flags} {first_flags}"));
        let (client, banner) = process.ready().expect("the server starts");
        Self {
            process,
            client,
            banner,
            flags: flags.into(),
            runner: runner.into(),
            directory,
            database: None,
        }
    }

    /// For its next start.
    pub fn set_flags(&mut self, flags: &str) {
        self.flags = flags.into();
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.process.wait()
    }

    /// Sends SIGTERM, which must end in success.
    pub fn stop(&mut self) {
        self.signal(Signal::TERM);
        let status = self.wait();
        assert!(status.success(), "a clean stop ended with {status}");
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.wait();
    }

    /// Starts a stopped server again, with new ports. Its directory tells it the engine.
    pub fn resume(&mut self) {
        assert!(self.try_resume(), "the server starts");
    }

    /// Gives `false` if it ended before it was ready.
    pub fn try_resume(&mut self) -> bool {
        self.process = spawn(&self.runner, &self.data_dir(), self.database.as_deref(), &self.flags);
        self.process.ready().map(|ready| (self.client, self.banner) = ready).is_some()
    }

    /// All that a stopped server logged.
    pub fn log(&mut self) -> String {
        self.process.stderr()
    }

    pub fn check(&self, flags: &[&str]) -> Output {
        cliffless(&["check", "--data-dir"]).arg(self.data_dir()).args(flags).output().unwrap()
    }

    pub fn restart(&mut self) {
        self.stop();
        self.resume();
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.resume();
    }

    /// Runs a subcommand that takes `--url` against this server.
    pub fn run(&self, arguments: &[&str]) -> Output {
        cliffless(arguments).args(["--url", &self.http_url]).output().unwrap()
    }

    /// Whether each signal has fewer partitions or parts than this.
    pub fn has_merged(&self, written: usize) -> bool {
        let count = |signal: crate::otlp::Signal| match &self.database {
            Some(database) => {
                let (name, table) = (&database.name, signal.records());
                let parts = format!(
                    "system.parts WHERE active AND database = '{name}' AND table LIKE '{table}%'"
                );
                database.run(&format!("SELECT count() FROM {parts}")).trim().parse().unwrap()
            }
            None => self.sealed_partitions(signal).len(),
        };
        crate::otlp::Signal::ALL.into_iter().all(|signal| count(signal) < written)
    }

    /// Whether a case has reached sealed partitions, on an engine that has such.
    pub fn has_sealed(&self, signal: crate::otlp::Signal, count: usize) -> bool {
        self.database.is_some() || self.sealed_partitions(signal).len() >= count
    }

    /// The directories of a signal's sealed partitions.
    pub fn sealed_partitions(&self, signal: crate::otlp::Signal) -> Vec<PathBuf> {
        let is_sealed = |name: &str| {
            // A rebuilt one has its generation after a dot.
            let name = name
                .split_once('.')
                .filter(|it| it.1.parse::<u32>().is_ok())
                .map_or(name, |it| it.0);
            let ends = name.split_once('-');
            ends.is_some_and(|(a, b)| a.parse::<u64>().is_ok() && b.parse::<u64>().is_ok())
        };
        let entries = std::fs::read_dir(self.data_dir().join(signal.name())).unwrap().flatten();
        let sealed = entries.filter(|entry| is_sealed(&entry.file_name().to_string_lossy()));
        sealed.map(|entry| entry.path()).collect()
    }
}

impl Deref for Server {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

/// Starts a server that must fail, and returns the one line in which it says why.
#[track_caller]
pub fn refusal_to_start(data_dir: &Path, flags: &[&str]) -> String {
    let mut process = Process::serve("", Some(data_dir), flags);
    let printed: Vec<_> = process.stdout.recv_timeout(PATIENCE).into_iter().collect();
    assert!(printed.is_empty(), "the server started: {printed:?}");
    assert!(!process.wait().success());
    let stderr = process.stderr();
    assert!(stderr.starts_with("error: ") && stderr.lines().count() == 1, "{stderr}");
    stderr
}

fn spawn(runner: &str, data_dir: &Path, database: Option<&Database>, flags: &str) -> Process {
    let mut flags = Vec::from_iter(flags.split_whitespace());
    let Some(database) = database else { return Process::serve(runner, Some(data_dir), &flags) };
    // Cases set it only so that their rows cross partitions.
    while let Some(at) = flags.iter().position(|flag| *flag == "--partition-size") {
        flags.drain(at..at + 2);
    }
    Process::serve(
        runner,
        None,
        &[&flags[..], &["--engine", "clickhouse", "--clickhouse-url", &database.url]].concat(),
    )
}

fn run_by(runner: &str, inner: Command) -> Command {
    let mut words = runner.split_whitespace();
    let Some(program) = words.next() else { return inner };
    let mut command = Command::new(program);
    command.args(words).arg(inner.get_program()).args(inner.get_args());
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

/// The word for [`Server::with_flags`] that puts the server's clock ahead.
pub fn clock_ahead(days: u64) -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    format!("CLIFFLESS_TEST_CLOCK={},2", now - days * crate::otlp::DAY)
}

/// With their sizes and times. Those that vanish meanwhile are left out.
pub fn files_under(dir: &Path) -> Vec<(PathBuf, u64, SystemTime)> {
    let describe = |entry: std::fs::DirEntry| {
        let metadata = entry.metadata().ok()?;
        let own = (entry.path(), metadata.len(), metadata.modified().ok()?);
        Some(if metadata.is_dir() { files_under(&entry.path()) } else { vec![own] })
    };
    std::fs::read_dir(dir).into_iter().flatten().flatten().filter_map(describe).flatten().collect()
}

struct Process {
    child: Child,
    stdout: mpsc::Receiver<String>,
    stderr: Option<JoinHandle<io::Result<String>>>,
}

impl Process {
    fn serve(runner: &str, data_dir: Option<&Path>, flags: &[&str]) -> Self {
        let mut command = run_by(runner, cliffless(&[&["serve"], flags].concat()));
        command.args(data_dir.into_iter().flat_map(|dir| [Path::new("--data-dir"), dir]));
        for address in ["--http-addr", "--grpc-addr"] {
            if !flags.contains(&address) {
                command.args([address, "127.0.0.1:0"]);
            }
        }
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();

        let (lines, stdout) = mpsc::channel();
        let pipe = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || pipe.lines().map_while(Result::ok).try_for_each(|l| lines.send(l)));
        let mut pipe = child.stderr.take().unwrap();
        let stderr = thread::spawn(move || {
            let mut text = String::new();
            pipe.read_to_string(&mut text).map(|_| text)
        });
        Self { child, stdout, stderr: Some(stderr) }
    }

    /// Gives a client, and what the server printed.
    fn ready(&self) -> Option<(Client, Vec<String>)> {
        let mut banner = Vec::<String>::new();
        while !banner.last().is_some_and(|line| line.starts_with("Limits:")) {
            banner.push(self.stdout.recv_timeout(PATIENCE).ok()?);
        }
        let url = |label| {
            let line = banner.iter().find(|line| line.starts_with(label));
            line.and_then(|line| line.split_whitespace().last()).expect("a URL").to_owned()
        };
        Some((Client::new(url("HTTP:"), url("gRPC:")), banner))
    }

    fn wait(&mut self) -> ExitStatus {
        eventually("the server exits", || self.child.try_wait().unwrap())
    }

    /// All that it logged. It must have exited.
    fn stderr(&mut self) -> String {
        self.stderr.take().and_then(|reader| reader.join().ok()?.ok()).unwrap_or_default()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only for a child that has already been reaped.
        let _ = self.child.kill();
        let _ = self.child.wait();
        let log = self.stderr();
        if thread::panicking() {
            eprintln!("server log:\n{log}");
        } else {
            // A panic that the server caught and answered is still a bug.
            assert!(!log.contains("panicked"), "the server panicked:\n{log}");
        }
    }
}
