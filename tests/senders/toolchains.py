"""Builds the senders, and tells which of them this machine lacks the tools for.

CLIFFLESS_TEST_SENDERS names a folder to build in other than target/ci/senders.
"""

import os
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from harness import ROOT

OUTPUT = Path(os.environ.get("CLIFFLESS_TEST_SENDERS", ROOT / "target/ci/senders")).resolve()
BUILD_TIMEOUT_S = 1800
# A build may need the proxy settings that the tests then drop.
BUILD_ENVIRONMENT = os.environ | {"PYTHON": sys.executable}

PROGRAMS = {
    "python": [],
    "node": ["node", "npm"],
    "java": ["java", "javac", "mvn"],
    "go": ["go"],
    "collector": ["go"],
}


def lacking(sender):
    """The tools that the sender needs and this machine does not have."""
    tools = [program for program in PROGRAMS[sender] if not shutil.which(program)]
    if sender == "python" and not find_spec("ensurepip"):
        tools.append("Python's venv and ensurepip")
    return tools


def skip_if_lacking(sender):
    if tools := lacking(sender):
        pytest.skip(f"the {sender} sender needs {', '.join(tools)}")


@cache
def built(sender):
    """The folder of an up-to-date build. A build that fails is a failure, not a skip."""
    skip_if_lacking(sender)
    folder = OUTPUT / sender
    command = [Path(__file__).with_name("build"), sender, folder]
    subprocess.run(command, env=BUILD_ENVIRONMENT, check=True, timeout=BUILD_TIMEOUT_S)
    return folder
