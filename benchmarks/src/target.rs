//! The server under test: one that is started on a fresh directory, or one that already runs.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::client::Client;
use crate::{interrupt, show};

const SETTLE_MAX: Duration = Duration::from_secs(1800);

#[derive(Clone, clap::Args)]
pub struct Tokens {
    /// The bearer token for sending
    #[arg(long, env = "CLIFFLESS_INGEST_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    ingest_token: Option<String>,

    /// The bearer token for queries
    #[arg(long, env = "CLIFFLESS_READ_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    read_token: Option<String>,
}

impl Tokens {
    pub fn client(&self, url: &str) -> Client {
        Client::new(url, self.ingest_token.clone(), self.read_token.clone())
    }
}

#[derive(Clone, clap::Args)]
#[group(id = "target")]
pub struct TargetArgs {
    /// The engines to start a server with, one after another
    #[arg(long, value_delimiter = ',', default_value = "duckdb,sqlite")]
    pub engine: Vec<String>,

    /// The server's binary [default: `cliffless` beside this one]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,

    /// Where to make each server's data directory, which is removed afterwards
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub work_dir: PathBuf,

    /// Drive this running server instead. It keeps the rows, and its CPU and memory go unmeasured
    #[arg(long, conflicts_with_all = ["engine", "server", "server_flags"])]
    pub url: Option<String>,

    #[command(flatten)]
    tokens: Tokens,

    /// Flags for the server, such as `-- --durability process`
    #[arg(last = true)]
    pub server_flags: Vec<String>,
}

impl TargetArgs {
    /// What to pass to [`Self::start`], once each. A running server has its engine already.
    pub fn engines(&self) -> &[String] {
        if self.url.is_some() { &self.engine[..1] } else { &self.engine }
    }

    pub fn start(&self, engine: &str, more_flags: &[&str]) -> Result<Target> {
        let (url, process) = match &self.url {
            Some(url) => (url.clone(), None),
            None => self.spawn(engine, more_flags).map(|(url, process)| (url, Some(process)))?,
        };
        let client = self.tokens.client(&url);
        let status = client.status()?;
        let text = |field: &str| status[field].as_str().unwrap_or_default().to_owned();
        let flags = self.server_flags.iter().map(String::as_str).chain(more_flags.iter().copied());
        let server = ServerInfo {
            version: text("version"),
            engine: text("engine"),
            engine_version: text("engine_version"),
            durability: text("durability"),
            flags: flags.map(str::to_owned).collect(),
        };
        Ok(Target { client, server, process })
    }

    fn spawn(&self, engine: &str, more_flags: &[&str]) -> Result<(String, Process)> {
        let beside =
            || Ok::<_, anyhow::Error>(std::env::current_exe()?.with_file_name("cliffless"));
        let binary = self.server.clone().map_or_else(beside, Ok)?;
        let dir = tempfile::Builder::new().prefix("cliffless-bench-").tempdir_in(&self.work_dir);
        let dir = dir.context("cannot make a data directory; choose another --work-dir")?;
        let child = Command::new(&binary)
            .args(["serve", "--engine", engine, "--data-dir"])
            .arg(dir.path())
            .args(["--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"])
            .args(&self.server_flags)
            .args(more_flags)
            // Ctrl-C is for this process, which then saves its results and stops the server.
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn();
        let remedy = "run `cargo build --release --workspace`, or pass --server";
        let child = child.with_context(|| format!("cannot run {}; {remedy}", binary.display()))?;
        let mut process = Process { child, dir };
        let banner = BufReader::new(process.child.stdout.as_mut().context("no pipe")?).lines();
        let url = banner
            .map_while(Result::ok)
            .find_map(|line| Some(line.strip_prefix("HTTP:")?.trim().to_owned()));
        Ok((url.context("the server did not start")?, process))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerInfo {
    pub version: String,
    pub engine: String,
    pub engine_version: String,
    pub durability: String,
    pub flags: Vec<String>,
}

pub struct Target {
    pub client: Client,
    pub server: ServerInfo,
    process: Option<Process>,
}

struct Process {
    child: Child,
    dir: TempDir,
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its data is about to go, so there is nothing to drain.
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl Target {
    fn proc_file(&self, name: &str) -> Option<String> {
        fs::read_to_string(format!("/proc/{}/{name}", self.process.as_ref()?.child.id())).ok()
    }

    /// User and system time so far, where the server is ours and the system tells.
    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = self.proc_file("stat")?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn peak_resident_bytes(&self) -> Option<u64> {
        let status = self.proc_file("status")?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
    }

    /// Starts the peak anew from what is resident now, where the system allows.
    pub fn forget_peak_resident(&self) {
        if let Some(process) = &self.process {
            drop(fs::write(format!("/proc/{}/clear_refs", process.child.id()), "5"));
        }
    }

    pub fn free_disk_bytes(&self) -> Option<u64> {
        free_bytes(self.process.as_ref()?.dir.path())
    }

    /// The rows of all signals, and the bytes that they take on disk.
    pub fn size(&self) -> Result<(u64, u64)> {
        let status = self.client.status()?;
        let rows =
            status["rows"].as_object().into_iter().flatten().flat_map(|(_, rows)| rows.as_u64());
        Ok((rows.sum(), status["disk_bytes"].as_u64().unwrap_or_default()))
    }

    /// Waits until no background work is left, and gives how long that took.
    pub fn settle(&self) -> Result<Duration> {
        let start = Instant::now();
        while self.client.status()?["settled"] != true {
            interrupt::check()?;
            if start.elapsed() > SETTLE_MAX {
                bail!("the server has not settled in {}", humantime::format_duration(SETTLE_MAX));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(start.elapsed())
    }

    /// Checks can only hold if every row of the signal is the generator's.
    pub fn require_none_of(&self, signal: crate::profile::Signal) -> Result<()> {
        let name = signal.name();
        ensure!(
            self.client.status()?["rows"][name] == 0,
            "the server already holds {name}; use an empty one"
        );
        Ok(())
    }
}

pub fn free_bytes(dir: &Path) -> Option<u64> {
    rustix::fs::statvfs(dir).ok().map(|disk| disk.f_bavail * disk.f_frsize)
}

/// Says why `rows` more rows will not fit in `dir`, with a reserve for the disk's other users.
pub fn lack_of_room(dir: &Path, rows: u64, bytes_per_row: f64) -> Option<String> {
    const RESERVE: u64 = 1 << 30;
    let needed = ((1.1 * bytes_per_row * rows as f64) as u64).saturating_add(RESERVE);
    free_bytes(dir).filter(|free| *free < needed).map(|free| {
        let (rows, needed, free) = (show::count(rows as f64), ByteSize(needed), ByteSize(free));
        format!(
            "{rows} more rows need about {needed}, and {free} is free; choose another --work-dir"
        )
    })
}
