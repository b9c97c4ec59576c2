//! The server under test: one that is started on a fresh directory, or one that already runs.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::process::{self, Process, Stop, Variables};
use crate::profile::Signal;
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

    fn client_of(&self, Process { urls, .. }: &Process, grpc: bool) -> Client {
        self.client(&urls.http).sending_to(grpc.then_some(&urls.grpc))
    }
}

#[derive(Clone, clap::Args)]
#[group(id = "target")]
pub struct TargetArgs {
    /// The engines to start a server with, one after another. For `clickhouse`, name an empty
    /// database in CLIFFLESS_CLICKHOUSE_URL
    #[arg(long, value_delimiter = ',', default_value = "duckdb,sqlite")]
    pub engine: Vec<String>,

    /// The server's binary [default: `cliffless` beside this one]
    #[arg(long, value_name = "PATH")]
    server: Option<PathBuf>,

    /// Where to make each server's data directory, which is removed afterwards
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub work_dir: PathBuf,

    /// Send over gRPC, not HTTP
    #[arg(long)]
    grpc: bool,

    /// Drive this running server instead. It keeps the rows, and its CPU and memory go unmeasured
    #[arg(long, conflicts_with_all = ["engine", "grpc", "server", "server_flags"])]
    pub url: Option<String>,

    #[command(flatten)]
    tokens: Tokens,

    /// Flags for the server, such as `-- --durability process`
    #[arg(last = true)]
    pub server_flags: Vec<String>,
}

impl TargetArgs {
    /// The engines to pass to [`Self::start`], once each. A running server has its engine already.
    pub fn engines(&self) -> &[String] {
        if self.url.is_some() { &self.engine[..1] } else { &self.engine }
    }

    pub fn start(&self, engine: &str, more_flags: &[&str]) -> Result<Target> {
        self.start_with(engine, more_flags, Vec::new())
    }

    pub fn start_with(
        &self,
        engine: &str,
        more_flags: &[&str],
        variables: Variables,
    ) -> Result<Target> {
        let flags = self.server_flags.iter().map(String::as_str).chain(more_flags.iter().copied());
        let flags = Vec::from_iter(flags.map(str::to_owned));
        let has_url = flags.iter().any(|flag| flag.starts_with("--clickhouse-url"));
        anyhow::ensure!(
            !has_url,
            "results show the flags, so set CLIFFLESS_CLICKHOUSE_URL instead"
        );
        let (client, process) = match &self.url {
            Some(url) => (self.tokens.client(url), None),
            None => {
                let process = Process::start(
                    self.server.as_deref(),
                    &self.work_dir,
                    engine,
                    &flags,
                    variables,
                )?;
                (self.tokens.client_of(&process, self.grpc), Some(process))
            }
        };
        let status = client.status()?;
        let text = |field: &str| status[field].as_str().unwrap_or_default().to_owned();
        let server = ServerInfo {
            version: text("version"),
            engine: text("engine"),
            engine_version: text("engine_version"),
            durability: text("durability"),
            flags,
            grpc: self.grpc,
        };
        Ok(Target { client, server, tokens: self.tokens.clone(), process })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerInfo {
    pub version: String,
    pub engine: String,
    pub engine_version: String,
    pub durability: String,
    pub flags: Vec<String>,
    /// Rows were sent over gRPC.
    #[serde(default)]
    pub grpc: bool,
}

impl ServerInfo {
    /// A name that tells this server from the others of a run.
    pub fn name(&self) -> String {
        let flags = self.flags.iter().filter(|flag| !flag.starts_with("--query-timeout="));
        let words = [&self.engine].into_iter().chain(flags).map(String::as_str);
        Vec::from_iter(words.chain(self.grpc.then_some("over gRPC"))).join(" ")
    }
}

pub struct Target {
    pub client: Client,
    pub server: ServerInfo,
    tokens: Tokens,
    process: Option<Process>,
}

impl Target {
    fn own_process(&mut self) -> Result<&mut Process> {
        self.process.as_mut().context("this needs a server of its own, not --url")
    }

    pub fn stop(&mut self, how: Stop) -> Result<()> {
        self.own_process()?.stop(how)
    }

    /// Starts the server on the same data, with `more_flags` after its own.
    pub fn start_again(&mut self, more_flags: &[&str]) -> Result<()> {
        let (tokens, grpc) = (self.tokens.clone(), self.server.grpc);
        let process = self.own_process()?;
        process.start_again(more_flags)?;
        self.client = tokens.client_of(process, grpc);
        Ok(())
    }

    /// Replaces a stopped server's data with a backup or replica.
    pub fn restore(&mut self, source: &str) -> Result<()> {
        self.own_process()?.restore(source)
    }

    pub fn restart(&mut self, more_flags: &[&str]) -> Result<()> {
        self.stop(Stop::Clean).and_then(|()| self.start_again(more_flags))
    }

    /// User and system time so far, where the server is ours and the system tells.
    pub fn cpu_seconds(&self) -> Option<f64> {
        self.process.as_ref()?.child.cpu_seconds()
    }

    pub fn resident_bytes(&self) -> Option<u64> {
        self.process.as_ref()?.child.memory("VmRSS")
    }

    pub fn open_files(&self) -> Option<u64> {
        self.process.as_ref()?.child.open_files()
    }

    pub fn bytes_on_disk(&self) -> Option<u64> {
        self.process.as_ref().map(|it| process::bytes_on_disk(it.dir.path()))
    }

    /// The server's peak resident memory since its last start.
    pub fn peak_resident_bytes(&self) -> Option<u64> {
        self.process.as_ref()?.child.memory("VmHWM")
    }

    /// Starts the peak anew from what is resident now, where the system allows.
    pub fn forget_peak_resident(&self) {
        self.process.iter().for_each(|it| it.child.forget_peak_resident());
    }

    /// Says why `rows` more rows will not fit, if the server is ours and they will not.
    pub fn lack_of_room(&self, rows: u64, bytes_per_row: f64) -> Option<String> {
        lack_of_room(self.process.as_ref()?.dir.path(), rows, bytes_per_row)
    }

    /// The rows of all signals, and the bytes that they take on disk.
    pub fn size(&self) -> Result<(u64, u64)> {
        let status = self.client.status()?;
        let rows =
            status["rows"].as_object().into_iter().flatten().flat_map(|(_, rows)| rows.as_u64());
        Ok((rows.sum(), status["disk_bytes"].as_u64().unwrap_or_default()))
    }

    /// The rows of one signal, and the bytes that they take on disk.
    pub fn size_of(&self, signal: Signal) -> Result<(u64, u64)> {
        let status = self.client.status()?;
        let figures = [&status["rows"][signal.name()], &status["history"][signal.name()]["bytes"]];
        Ok(figures.map(|figure| figure.as_u64().unwrap_or_default()).into())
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

    /// Fails if the store has rows of `signal`: checks hold only if every row is the generator's.
    pub fn require_none_of(&self, signal: Signal) -> Result<()> {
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
    // A server stops taking rows at its default `--disk-reserve`, so this is a little more.
    let disk = rustix::fs::statvfs(dir).ok()?;
    let reserve = (disk.f_blocks * disk.f_frsize / 10).min(16 << 30) + (1 << 30);
    let needed = ((1.1 * bytes_per_row * rows as f64) as u64).saturating_add(reserve);
    free_bytes(dir).filter(|free| *free < needed).map(|free| {
        let (rows, needed, free) = (show::count(rows as f64), ByteSize(needed), ByteSize(free));
        format!(
            "{rows} more rows need about {needed}, and {free} is free; choose another --work-dir"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_would_not_fit_are_refused() {
        let dir = std::env::temp_dir();
        assert_eq!(lack_of_room(&dir, 1000, 300.0), None);
        assert!(lack_of_room(&dir, 10_000_000, 1e9).unwrap().contains("10M more rows need"));
    }
}
