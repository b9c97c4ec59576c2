"""A sender's process, and waiting for what it does."""

import os
import re
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

TIMEOUT_S = 120


def eventually(probe, what):
    """Returns the probe's first true answer."""
    deadline = time.monotonic() + TIMEOUT_S
    while not (answer := probe()):
        if time.monotonic() > deadline:
            pytest.fail(f"waited {TIMEOUT_S} s for {what}")
        time.sleep(0.1)
    return answer


@dataclass
class Process:
    child: subprocess.Popen
    output_file: Path

    def output(self):
        return self.output_file.read_text(errors="replace")

    def wait_for_output(self, pattern):
        def probe():
            assert self.child.poll() is None, "the process has ended"
            return re.search(pattern, self.output())

        return eventually(probe, f"{pattern!r} in {self.output_file}")

    def wait_for_success(self):
        assert self.child.wait(TIMEOUT_S) == 0


@contextmanager
def running(command, folder, environment, output_file):
    """Runs a command until the block ends, and prints its output if the block fails."""
    with (
        output_file.open("w") as output,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        ) as child,
    ):
        process = Process(child, output_file)
        try:
            yield process
        except BaseException:
            print(f"The end of {output_file}:\n{process.output()[-4000:]}")
            raise
        finally:
            child.kill()
