//! The Victoria store for a signal, on loopback, on a directory that goes when it does.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::client::{Client, SEND_TIMEOUT};
use crate::interrupt;
use crate::probe::Question;
use crate::process::{self, Running, Stop};
use crate::profile::Signal;

/// The flags that differ from its defaults: all of the history, and as much memory as in the published
/// runs. For points, also names as in PromQL and no cache of answers.
const FLAGS: [&str; 2] = ["-retentionPeriod=100y", "-memory.allowedBytes=2GiB"];
const FLAGS_FOR_POINTS: [&str; 2] = ["-opentelemetry.usePrometheusNaming", "-search.disableCache"];
const SETTLE_MAX: Duration = Duration::from_secs(1800);

pub struct Victoria {
    signal: Signal,
    pub client: Client,
    /// The process. It is declared before `dir`, so that it ends before its files are deleted.
    pub child: Running,
    dir: TempDir,
    binary: PathBuf,
}

impl Victoria {
    pub fn start(signal: Signal, binary: &Path, work_dir: &Path) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("cliffless-bench-").tempdir_in(work_dir)?;
        let (child, client) = spawn(signal, binary, dir.path())?;
        Ok(Self { signal, client, child, dir, binary: binary.into() })
    }

    pub fn name(&self) -> &'static str {
        match self.signal {
            Signal::Spans => "VictoriaTraces",
            Signal::Points => "VictoriaMetrics",
            Signal::Logs => "VictoriaLogs",
        }
    }

    /// A client of its route for OTLP.
    pub fn sender(&self) -> Client {
        let prefix = if self.signal == Signal::Points { "" } else { "/insert" };
        Client::new(&format!("{}{prefix}/opentelemetry", self.client.url()), None, None)
    }

    /// Makes every row visible, and waits until no merge has run for a second.
    pub fn settle(&self) -> Result<()> {
        self.client.fetch(&Question::new("/internal/force_flush"), SETTLE_MAX)?;
        let (start, mut idle_rounds) = (Instant::now(), 0);
        while idle_rounds < 2 {
            ensure!(start.elapsed() < SETTLE_MAX, "{} has not settled", self.name());
            // It renews its own metrics once a second.
            interrupt::sleep_until(Instant::now() + Duration::from_millis(1100))?;
            let text =
                String::from_utf8(self.client.fetch(&Question::new("/metrics"), SEND_TIMEOUT)?)?;
            let mut merges = text.lines().filter(|line| line.contains("_active_merges"));
            idle_rounds = if merges.all(|line| line.ends_with(" 0")) { idle_rounds + 1 } else { 0 };
        }
        Ok(())
    }

    pub fn restart(&mut self) -> Result<()> {
        self.child.stop(Stop::Clean)?;
        (self.child, self.client) = spawn(self.signal, &self.binary, self.dir.path())?;
        self.settle()
    }

    /// The size of its rows and its index, without the caches that it saves.
    pub fn bytes_on_disk(&self) -> u64 {
        let of = |name| process::bytes_on_disk(&self.dir.path().join("store").join(name));
        of("data") + of("indexdb") + of("partitions")
    }
}

fn spawn(signal: Signal, binary: &Path, dir: &Path) -> Result<(Running, Client)> {
    let (address, log) = (TcpListener::bind("127.0.0.1:0")?.local_addr()?, dir.join("log"));
    let mut command = Command::new(binary);
    command.args(FLAGS).arg(format!("-httpListenAddr={address}"));
    command.args(FLAGS_FOR_POINTS.iter().filter(|_| signal == Signal::Points));
    command.arg("-storageDataPath").arg(dir.join("store"));
    let child = command.process_group(0).stdin(Stdio::null()).stderr(File::create(&log)?).spawn();
    let mut child = Running(child.with_context(|| format!("cannot run {}", binary.display()))?);
    let client = Client::new(&format!("http://{address}"), None, None);
    child.wait_until_ready(&client, "/-/ready", &log).context("the peer did not start")?;
    Ok((child, client))
}
