"""Describes the hardware and software that a run used."""

import os
import re
import subprocess
import time
import tomllib
from pathlib import Path

from .processes import BENCH, CADDY, CORES, DEBIAN, ENVIRONMENT, NGINX, ROOT

PACKAGES = "h2o lighttpd haproxy rsyslog redis-server fio libboost-dev nghttp2-client".split()
CRATES = ["tokio", "compio", "monoio", "hyper"]


def _ask(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, env=ENVIRONMENT, cwd=ROOT).stdout.strip()


def describe(folder: Path) -> dict[str, str]:
    """`folder` is where the files are."""
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    locked = tomllib.loads((BENCH / "Cargo.lock").read_text())["package"]
    changed = _ask("git", "status", "--porcelain", "crates")
    commit = _ask("git", "log", "-1", "--format=%h", "--", "crates") + (" with changes" if changed else "")
    query = ["dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}\n"]
    debian = _ask(*query, f"--admindir={DEBIAN}/var/lib/dpkg", "nginx").replace("nginx", "nginx-debian")
    caddy = f"caddy {_ask(str(CADDY), 'version').split()[0]}" if CADDY.exists() else ""
    nginx = subprocess.run([NGINX, "-V"], capture_output=True, text=True).stderr if NGINX.exists() else ""
    versions = [*re.findall(r"nginx \S+", nginx.replace("version: nginx/", ""))[:1], debian, caddy]
    versions += _ask(*query, *PACKAGES).splitlines()
    return {
        "Hardware": f"{processor[0]}, {len(CORES)} cores, {memory_gib:.0f} GiB",
        "Kernel": f"Linux {os.uname().release}, files on {_ask('findmnt', '-no', 'FSTYPE', '-T', str(folder))}",
        "lapio": "another build" if "LAPIO_BINARY" in os.environ else commit,
        "Compiler": _ask("rustc", "--version"),
        "Crates": ", ".join(f"{crate['name']} {crate['version']}" for crate in locked if crate["name"] in CRATES),
        "Programs": ", ".join(filter(None, versions)),
        "Date": time.strftime("%Y-%m-%d"),
    }


def busy_cores() -> float:
    """How many cores' worth of work is going on."""

    def idle_seconds() -> float:
        return float(Path("/proc/uptime").read_text().split()[1])

    before = idle_seconds()
    time.sleep(0.5)
    return (os.cpu_count() or 1) - (idle_seconds() - before) / 0.5
