//! Reads Linux's figures from `/proc`, under the names of OpenTelemetry's semantic conventions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::report::Kind::{Amount, Counter, Gauge};
use super::report::Report;
use crate::model::Nanos;
use crate::model::time::{self, SECOND};

pub const CPU_FILE: &str = "/proc/stat";
/// The modes of the first columns in that file. Guests' time is within the first two.
const CPU_MODES: [&str; 8] =
    ["user", "nice", "system", "idle", "iowait", "interrupt", "softirq", "steal"];
const SECTOR_BYTES: f64 = 512.0;
/// The beginnings of the names of devices that are no disks, and of containers' interfaces. Those
/// come and go, and each would be new series.
const IGNORED_DEVICES: [&str; 6] = ["loop", "ram", "sr", "veth", "br-", "cali"];

/// What the last reading leaves for the next.
#[derive(Default)]
pub struct Host {
    cpu_ticks: Option<Vec<f64>>,
    /// Kept from the first reading, as it moves with the clock and would then look like a restart.
    boot_time: Option<Nanos>,
}

/// A file's text. A figure that this system does not offer is left out.
fn text_of(path: &str) -> String {
    String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_ascii_whitespace().map_while(|word| word.parse().ok()).collect()
}

fn is_reported(device: &str) -> bool {
    !IGNORED_DEVICES.iter().any(|prefix| device.starts_with(prefix))
}

impl Host {
    pub fn read(&mut self) -> Report {
        let (mut report, stat) = (Report::default(), text_of(CPU_FILE));
        let boot = stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse::<Nanos>().ok());
        report.boot_time = *self.boot_time.get_or_insert(boot.unwrap_or(0).saturating_mul(SECOND));
        report.time = time::now();
        self.cpu(&stat, &mut report);
        load(&text_of("/proc/loadavg"), &text_of("/proc/uptime"), &mut report);
        memory(&text_of("/proc/meminfo"), &mut report);
        disks(&text_of("/proc/diskstats"), &mut report);
        file_systems(&text_of("/proc/self/mounts"), &mut report);
        network(&text_of("/proc/net/dev"), &mut report);
        report
    }

    fn cpu(&mut self, stat: &str, report: &mut Report) {
        let Some(all) = stat.lines().find_map(|line| line.strip_prefix("cpu ")) else { return };
        let cores = stat.lines().filter(|line| line.starts_with("cpu")).count() - 1;
        report.add(("system.cpu.logical.count", Amount, "{cpu}"), &[], cores as f64);
        let ticks = Vec::from_iter(numbers(all).into_iter().take(CPU_MODES.len()));
        let per_second = rustix::param::clock_ticks_per_second() as f64;
        for (mode, ticks) in CPU_MODES.into_iter().zip(&ticks) {
            report.add(
                ("system.cpu.time", Counter, "s"),
                &[("cpu.mode", mode)],
                ticks / per_second,
            );
        }
        let before = self.cpu_ticks.replace(ticks.clone()).unwrap_or_default();
        let spent =
            Vec::from_iter(ticks.iter().zip(before).map(|(now, then)| (now - then).max(0.0)));
        for (mode, own) in CPU_MODES.into_iter().zip(&spent) {
            let share = own / spent.iter().sum::<f64>();
            report.add(("system.cpu.utilization", Gauge, "1"), &[("cpu.mode", mode)], share);
        }
    }
}

fn load(averages: &str, uptime: &str, report: &mut Report) {
    let names =
        ["system.cpu.load_average.1m", "system.cpu.load_average.5m", "system.cpu.load_average.15m"];
    for (name, load) in names.into_iter().zip(numbers(averages)) {
        report.add((name, Gauge, "{thread}"), &[], load);
    }
    numbers(uptime)
        .first()
        .into_iter()
        .for_each(|it| report.add(("system.uptime", Gauge, "s"), &[], *it));
}

fn memory(meminfo: &str, report: &mut Report) {
    let sizes = meminfo.lines().filter_map(|line| line.split_once(':'));
    let sizes = sizes.filter_map(|(name, size)| Some((name, 1024.0 * numbers(size).first()?)));
    let sizes = BTreeMap::from_iter(sizes);
    let size = |name| sizes.get(name).copied().unwrap_or(f64::NAN);
    let (total, free, buffers) = (size("MemTotal"), size("MemFree"), size("Buffers"));
    // What cannot be had without swapping counts as used, and the rest of the caches as cached.
    let used = (total - size("MemAvailable")).min(total - free - buffers);
    report.add(("system.memory.limit", Amount, "By"), &[], total);
    let states = [
        ("used", used),
        ("free", free),
        ("buffers", buffers),
        ("cached", total - used - free - buffers),
    ];
    for (state, bytes) in states {
        let attributes = &[("system.memory.state", state)];
        report.add(("system.memory.usage", Amount, "By"), attributes, bytes);
        report.add(("system.memory.utilization", Gauge, "1"), attributes, bytes / total);
    }
    for (state, bytes) in
        [("used", size("SwapTotal") - size("SwapFree")), ("free", size("SwapFree"))]
    {
        report.add(("system.paging.usage", Amount, "By"), &[("system.paging.state", state)], bytes);
    }
}

fn disks(diskstats: &str, report: &mut Report) {
    for line in diskstats.lines() {
        let mut words = line.split_ascii_whitespace().skip(2);
        let Some(name) = words.next().filter(|name| is_reported(name)) else { continue };
        let figures = Vec::from_iter(words.map_while(|word| word.parse::<f64>().ok()));
        let [reads, _, read, _, writes, _, written, _, _, busy_millis, ..] = figures[..] else {
            continue;
        };
        // A partition's work is also its disk's.
        if Path::new("/sys/class/block").join(name).join("partition").exists() {
            continue;
        }
        let device = ("system.device", name);
        report.add(("system.disk.io_time", Counter, "s"), &[device], busy_millis / 1000.0);
        for (direction, operations, sectors) in [("read", reads, read), ("write", writes, written)]
        {
            let attributes = &[device, ("disk.io.direction", direction)];
            report.add(("system.disk.io", Counter, "By"), attributes, sectors * SECTOR_BYTES);
            report.add(("system.disk.operations", Counter, "{operation}"), attributes, operations);
        }
    }
}

/// Reports each local device once, at the first place where it is mounted.
fn file_systems(mounts: &str, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for line in mounts.lines() {
        let [device, place, kind, ..] = Vec::from_iter(line.split(' '))[..] else { continue };
        let is_local =
            device.strip_prefix("/dev/").is_some_and(is_reported) || kind == "zfs" || place == "/";
        let place = place.replace(r"\040", " ");
        let is_new = is_local && Path::new(&place).is_dir() && seen.insert(device);
        let Some(Ok(sizes)) = is_new.then(|| rustix::fs::statvfs(&*place)) else { continue };
        let [total, unused, free] = [sizes.f_blocks, sizes.f_bfree, sizes.f_bavail]
            .map(|it| it as f64 * sizes.f_frsize as f64);
        let named = [
            ("system.device", device),
            ("system.filesystem.mountpoint", &place),
            ("system.filesystem.type", kind),
        ];
        report.add(("system.filesystem.limit", Amount, "By"), &named, total);
        for (state, bytes) in
            [("used", total - unused), ("free", free), ("reserved", unused - free)]
        {
            let attributes = [&named[..], &[("system.filesystem.state", state)]].concat();
            report.add(("system.filesystem.usage", Amount, "By"), &attributes, bytes);
            report.add(("system.filesystem.utilization", Gauge, "1"), &attributes, bytes / total);
        }
    }
}

fn network(devices: &str, report: &mut Report) {
    let counters = [
        ("system.network.io", "By"),
        ("system.network.packet.count", "{packet}"),
        ("system.network.errors", "{error}"),
        ("system.network.packet.dropped", "{packet}"),
    ];
    let interfaces = devices.lines().filter_map(|line| line.trim_ascii_start().rsplit_once(':'));
    for (name, figures) in interfaces.filter(|(name, _)| is_reported(name)) {
        for (direction, figures) in
            ["receive", "transmit"].into_iter().zip(numbers(figures).chunks(8))
        {
            let attributes =
                &[("network.interface.name", name), ("network.io.direction", direction)];
            for ((metric, unit), value) in counters.into_iter().zip(figures) {
                report.add((metric, Counter, unit), attributes, *value);
            }
        }
    }
}
