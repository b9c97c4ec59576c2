"""Runs the real Collector."""

import re
from contextlib import contextmanager

import processes
import toolchains
from harness import ROOT


def recipe():
    """The configuration that the manual prints."""
    manual = (ROOT / "docs/recipes.md").read_text()
    return re.search(r"^## The Collector.*?^```yaml\n(.*?)^```", manual, re.M | re.S)[1]


@contextmanager
def running(configuration, folder, environment):
    """Runs a Collector until the block ends. It must then exit 0 on SIGTERM."""
    (folder / "config.yaml").write_text(configuration)
    command = [toolchains.built("collector") / "collector", "--config", "config.yaml"]
    with processes.running(command, folder, environment, folder / "collector.log") as process:
        process.wait_for_output("Everything is ready")
        yield process
        process.child.terminate()
        process.wait_for_success()
