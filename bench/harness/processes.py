"""Starts programs, ends them, and reads what they have cost."""

import contextlib
import itertools
import json
import os
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

BENCH = Path(__file__).resolve().parent.parent
ROOT = BENCH.parent
LAPIO = Path(os.environ.get("LAPIO_BINARY", ROOT / "target/release/lapio")).absolute()
NGINX = BENCH / "target/nginx/sbin/nginx"
CADDY = BENCH / "target/caddy/bin/caddy"
# Debian 13 in a folder, for an nginx with HTTP/3. Its own loader runs it, so it sees this machine's files.
DEBIAN = BENCH / "target/debian"
_DEBIAN_LIBRARIES = DEBIAN / f"usr/lib/{os.uname().machine}-linux-gnu"
# lapio takes settings from its environment, and is to run with its defaults.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("LAPIO_")}
ENVIRONMENT["PATH"] = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"

CORES = sorted(os.sched_getaffinity(0))
ON_SERVER_CORE = ["taskset", "-c", str(CORES[0])]
ON_LOAD_CORE = ["taskset", "-c", str(CORES[-1])]
PATIENCE_SECONDS = 20
# Below the ports that the kernel gives to clients, of which the loads take thousands.
PORTS = range(20000, 30000)
_ports = itertools.islice(itertools.cycle(PORTS), os.getpid() * 101 % len(PORTS), None)

Command = Sequence[object]


class Failure(Exception):
    """A contestant could not be measured, or gave a wrong answer."""


@dataclass
class Server:
    pid: int
    port: int

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def _processes(self) -> list[Path]:
        found = [Path(f"/proc/{self.pid}")]
        for process in found:
            for children in process.glob("task/*/children"):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread that has just ended
                    found += [Path("/proc", child) for child in children.read_text().split()]
        return found

    def cpu_seconds(self) -> float:
        """From each process's CPU clock, which counts nanoseconds, exited threads and io_uring's workers."""
        # Python lacks clock_getcpuclockid. This is the id that it gives on Linux.
        return sum(time.clock_gettime(~int(process.name) << 3 | 2) for process in self._processes())

    def _status_kib(self, field: str) -> int:
        lines = (line for process in self._processes() for line in (process / "status").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith(field))

    def rss_kib(self) -> int:
        return self._status_kib("VmRSS")

    def peak_mib(self) -> float:
        return self._status_kib("VmHWM") / 1024

    def descriptors(self) -> int:
        return sum(len(os.listdir(process / "fd")) for process in self._processes())

    def sockets(self) -> int:
        entries = (entry for process in self._processes() for entry in (process / "fd").iterdir())
        return sum(entry.is_socket() for entry in entries)


def built(path: Path) -> Path:
    if not path.exists():
        raise Failure(f"{path} is not built (run bench/build)")
    return path


def program(name: str) -> Path:
    return built(BENCH / "target/release" / name)


def debian_nginx() -> Command:
    binary = built(DEBIAN / "usr/sbin/nginx")
    return [next(_DEBIAN_LIBRARIES.glob("ld-linux*")), "--library-path", _DEBIAN_LIBRARIES, binary]


def allow_descriptors(count: int) -> None:
    """For this process and those that it starts."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard < count:
        raise Failure(f"this needs {count} descriptors, and the hard limit is {hard} (raise it with ulimit -Hn)")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def free_port() -> int:
    for port in itertools.islice(_ports, len(PORTS)):
        with contextlib.suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            return port
    raise Failure("no port is free")


@contextlib.contextmanager
def started(
    command: Command, stdout: int = subprocess.DEVNULL, stdin: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    """Kills the program and its children on leaving. A failure meanwhile carries what it complained of."""
    argv = [str(word) for word in command]
    with tempfile.TemporaryFile("w+", errors="replace") as errors, subprocess.Popen(
        argv, stdin=stdin, stdout=stdout, stderr=errors, env=ENVIRONMENT, process_group=0
    ) as process:
        try:
            yield process
        except Exception as error:
            errors.seek(0)
            if complaint := errors.read()[-1000:].strip():
                error.add_note(complaint)
            raise
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)


def finish(process: subprocess.Popen[bytes], patience: float = PATIENCE_SECONDS) -> bytes:
    printed, _ = process.communicate(timeout=patience)
    if process.returncode != 0:
        raise Failure(f"exit status {process.returncode} from {process.args!r}"[:300])
    return printed


def output(command: Command, seconds: float = 0) -> bytes:
    """What a program prints. `seconds` is how long it is meant to run."""
    with started(command, subprocess.PIPE) as process:
        return finish(process, 2 * seconds + PATIENCE_SECONDS)


def figures(command: Command, seconds: float = 0) -> dict[str, float]:
    """The JSON object that one of the benchmarks' own programs prints."""
    return dict(json.loads(output(command, seconds)))


@contextlib.contextmanager
def listening(command: Command, port: int) -> Iterator[Server]:
    with started(command) as process:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise Failure("the server did not start")
            time.sleep(0.005)
        yield Server(process.pid, port)
