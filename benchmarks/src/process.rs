//! A server that the benchmark runs, on a directory that goes when it does.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::client::{Client, SEND_TIMEOUT};
use crate::interrupt;
use crate::probe::Question;

pub struct Process {
    pub urls: Urls,
    /// The process. It is declared before `dir`, so that it ends before its files are deleted.
    pub child: Running,
    pub dir: TempDir,
    binary: PathBuf,
    flags: Vec<String>,
    variables: Variables,
}

pub type Variables = Vec<(&'static str, String)>;

pub struct Urls {
    pub http: String,
    pub grpc: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stop {
    Clean,
    Kill,
}

pub struct Running(pub Child);

impl Running {
    pub fn stop(&mut self, how: Stop) -> Result<()> {
        let signal = match how {
            Stop::Clean => Signal::TERM,
            Stop::Kill => Signal::KILL,
        };
        kill_process(Pid::from_child(&self.0), signal)?;
        let status = self.0.wait()?;
        ensure!(status.success() || matches!(how, Stop::Kill), "the server stopped with {status}");
        Ok(())
    }

    /// Waits until the server answers at `route`. If it does not, the error has its `log`.
    pub fn wait_until_ready(&mut self, client: &Client, route: &str, log: &Path) -> Result<()> {
        let deadline = Instant::now() + Duration::from_secs(60);
        while client.fetch(&Question::new(route), SEND_TIMEOUT).is_err() {
            let is_starting = self.0.try_wait()?.is_none() && Instant::now() < deadline;
            ensure!(is_starting, "{}", fs::read_to_string(log)?);
            interrupt::sleep_until(Instant::now() + Duration::from_millis(20))?;
        }
        Ok(())
    }

    fn proc_path(&self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0.id())
    }

    pub fn cpu_seconds(&self) -> Option<f64> {
        let stat = fs::read_to_string(self.proc_path("stat")).ok()?;
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
        Some(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// Reads a size from the process's `/proc/…/status`, in bytes.
    pub fn memory(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(self.proc_path("status")).ok()?;
        let size = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
        Some(size.trim().strip_suffix(" kB")?.parse::<u64>().ok()? * 1024)
    }

    pub fn open_files(&self) -> Option<u64> {
        Some(fs::read_dir(self.proc_path("fd")).ok()?.count() as u64)
    }

    pub fn forget_peak_resident(&self) {
        drop(fs::write(self.proc_path("clear_refs"), "5"));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Kill it outright: its data is about to be deleted, so there is nothing to drain.
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

impl Process {
    /// Starts a server: `binary`, or else the `cliffless` beside this program.
    pub fn start(
        binary: Option<&Path>,
        work_dir: &Path,
        engine: &str,
        flags: &[String],
        variables: Variables,
    ) -> Result<Self> {
        let binary = match binary {
            Some(binary) => binary.to_owned(),
            None => std::env::current_exe()?.with_file_name("cliffless"),
        };
        let dir = tempfile::Builder::new().prefix("cliffless-bench-").tempdir_in(work_dir);
        let dir = dir.context("cannot make a data directory; choose another --work-dir")?;
        let flags = [&[format!("--engine={engine}")], flags].concat();
        let (child, urls) = spawn(&binary, dir.path(), &flags, &[], &variables)?;
        Ok(Self { urls, child, dir, binary, flags, variables })
    }

    pub fn stop(&mut self, how: Stop) -> Result<()> {
        self.child.stop(how)
    }

    /// Deletes a stopped server's data, and fills its directory from `source`.
    pub fn restore(&self, source: &str) -> Result<()> {
        fs::remove_dir_all(self.dir.path())?;
        run(Command::new(&self.binary).args(["restore", source, "--data-dir"]).arg(self.dir.path()))
    }

    pub fn start_again(&mut self, more_flags: &[&str]) -> Result<()> {
        (self.child, self.urls) =
            spawn(&self.binary, self.dir.path(), &self.flags, more_flags, &self.variables)?;
        Ok(())
    }
}

/// A directory's size as `du` counts it: a file with two names counts once.
pub fn bytes_on_disk(dir: &Path) -> u64 {
    let (mut dirs, mut blocks) = (vec![dir.to_owned()], HashMap::new());
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            dirs.extend(metadata.is_dir().then(|| entry.path()));
            blocks.insert(metadata.ino(), metadata.blocks());
        }
    }
    512 * blocks.values().sum::<u64>()
}

/// Runs a command. If that fails, the error has its output.
pub fn run(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    // Some programs log their errors to stdout.
    let said = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    let said = String::from_utf8_lossy(said);
    ensure!(output.status.success(), "{command:?} failed: {}", said.trim());
    Ok(())
}

/// Starts the server's process, and returns once it listens.
fn spawn(
    binary: &Path,
    dir: &Path,
    flags: &[String],
    more: &[&str],
    variables: &Variables,
) -> Result<(Running, Urls)> {
    let child = Command::new(binary)
        .args(["serve", "--http-addr", "127.0.0.1:0", "--grpc-addr", "127.0.0.1:0"])
        // Use the variable, as an engine with no directory refuses the flag.
        .env("CLIFFLESS_DATA_DIR", dir)
        .args(flags)
        .args(more)
        .envs(variables.iter().cloned())
        // Ctrl-C is for this process, which then saves its results and stops the server.
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn();
    let remedy = "run `cargo build --release --workspace`, or pass --server";
    let child = child.with_context(|| format!("cannot run {}; {remedy}", binary.display()))?;
    let mut child = Running(child);
    let banner = BufReader::new(child.0.stdout.as_mut().context("no pipe")?).lines();
    let mut banner = banner.map_while(Result::ok);
    let mut url = |name| banner.find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
    let urls = url("HTTP:").zip(url("gRPC:")).map(|(http, grpc)| Urls { http, grpc });
    drop(banner);
    Ok((child, urls.context("the server did not start")?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_quotes_stdout_if_stderr_is_empty() {
        let error = run(Command::new("sh").args(["-c", "echo $((6 * 7)); exit 1"])).unwrap_err();
        assert!(error.to_string().ends_with("failed: 42"), "{error}");
    }
}
