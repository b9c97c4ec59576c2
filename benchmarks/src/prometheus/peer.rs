//! A Prometheus server on blocks that `promtool` has made, and `promtool` as a client.

use std::fs::File;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use crate::process::{self, Running};

pub struct Prometheus {
    pub client: Client,
    _child: Running,
}

pub fn version() -> Result<String> {
    let output = Command::new("prometheus").arg("--version").output();
    let output = output.context("cannot run `prometheus`; install it, with `promtool`")?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    Ok(text.split([' ', '+']).nth(2).context("`prometheus` gave no version")?.into())
}

impl Prometheus {
    /// Starts Prometheus on `samples`, and keeps its files beside them.
    pub fn start(samples: &Path) -> Result<Self> {
        let [blocks, config, log] =
            ["blocks", "config.yml", "log"].map(|it| samples.with_file_name(it));
        // Make blocks as large as a server's compaction would.
        let load = ["tsdb", "create-blocks-from", "--max-block-duration=18h", "openmetrics"];
        process::run(Command::new("promtool").args(load).arg(samples).arg(&blocks))?;
        File::create(&config)?;
        let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(config).arg("--storage.tsdb.path").arg(blocks);
        command
            .arg(format!("--web.listen-address={address}"))
            .arg("--storage.tsdb.retention.time=10y");
        let mut child = Running(
            command.process_group(0).stdin(Stdio::null()).stderr(File::create(&log)?).spawn()?,
        );
        let client = Client::new(&format!("http://{address}"), None, None);
        child.wait_until_ready(&client, "/-/ready", &log).context("Prometheus did not start")?;
        Ok(Self { client, _child: child })
    }
}

/// The lines that `promtool query` prints, sorted.
pub fn promtool_query(kind: &str, url: &str, arguments: &[String]) -> Result<Vec<String>> {
    let output = Command::new("promtool").args(["query", kind, url]).args(arguments).output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`promtool query {kind}` failed on {url}: {complaint}");
    let mut lines = Vec::from_iter(String::from_utf8(output.stdout)?.lines().map(String::from));
    lines.sort();
    Ok(lines)
}
