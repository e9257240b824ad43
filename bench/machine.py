"""The processor and the versions that the figures belong to."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from common import HAS_PYTORCH, Setup, heading, output_of, row


def processor() -> str:
    """A virtual machine often hides the exact name, so this gives the family and model too."""
    about = dict(re.findall(r"^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.M))
    if "cpu family" not in about:
        return platform.machine()
    flags = about["flags"].split()
    vectors = "AVX-512" if "avx512f" in flags else "AVX2" if "avx2" in flags else "no AVX2"
    return (
        f"{about['model name']} (family {about['cpu family']}, model {about['model']}), {vectors}"
    )


def debian_version(package: str) -> str:
    """Empty if it is not installed."""
    if shutil.which("dpkg-query") is None:
        return ""
    command = ["dpkg-query", "--show", "--showformat=${source:Upstream-Version}", package]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def describe(setup: Setup) -> None:
    cache = (setup.build / "CMakeCache.txt").read_text()
    compiler = re.findall(r"^CMAKE_CXX_COMPILER:\w+=(.*)", cache, re.M)[0]
    facts = {
        "Processor": processor(),
        "Cores": str(len(os.sched_getaffinity(0))),
        "One core's peak": f"{float(output_of(setup.build / 'bench/peak')):.0f} GFLOP/s",
        "System": platform.freedesktop_os_release()["PRETTY_NAME"],
        "Compiler": output_of(compiler, "--version").splitlines()[0],
        "Lockstep": output_of(setup.trainer, "--version").split()[1],
        "PyTorch": importlib.metadata.version("torch") if HAS_PYTORCH else "",
        "Gloo": debian_version("libgloo-dev"),
        "Open MPI": debian_version("openmpi-bin"),
        "oneDNN": debian_version("libdnnl-dev"),
        "Rounds": str(setup.rounds),
    }
    heading("Measured on", "")
    for name, fact in facts.items():
        if fact:
            row(name, fact)
