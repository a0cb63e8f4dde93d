"""Programs on lapio: hello-world servers, the kv and checksum examples, and a task with a priority."""

import contextlib
import csv
import hashlib
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..loads import Traffic, connect, fetch, loading
from ..model import CPU, RATE, Comparison, Goal, Measure, Metric, Resident, Sample, Section, Turn
from ..processes import ON_LOAD_CORE, ON_SERVER_CORE, Command, Failure
from ..processes import figures, free_port, listening, output, program
from ..workspace import Workspace
from .paced import P50, P99
from .slow_disk import SECONDS

HELLO = b"Hello, World!"
KEYS, VALUE_BYTES, PIPELINE, COMMANDS_PER_SECOND = 100_000, 64, 16, 300_000
CHECKSUM_CHUNK = 256 << 10  # the example's
COMMAND_CPU = Metric("cpu_ns", "Server CPU per command, ns")


def hello_world(name: str, title: str, streams: int, target: float, programs: dict[str, list[str]]) -> Comparison:
    @contextlib.contextmanager
    def greeting(command: list[str], work: Workspace) -> Iterator[Turn]:
        port, traffic = free_port(), Traffic(1, len(HELLO), 16 if streams else 64, http2_streams=streams)
        with listening([*ON_SERVER_CORE, program(command[0]), *command[1:], f"127.0.0.1:{port}"], port) as server:
            if not streams:
                with connect(server) as client:
                    fetch(client, "", HELLO)
            with loading(server, traffic) as turn:
                yield turn

    contestants = {label: Resident(partial(greeting, command)) for label, command in programs.items()}
    return Comparison(name, title, contestants, ["lapio", "hyper", "servers", "tools"], [Goal(CPU, target)])


def axum_service(name: str, title: str, target: float) -> Comparison:
    @contextlib.contextmanager
    def serving(runtime: str, work: Workspace) -> Iterator[Turn]:
        port, page = free_port(), b"x" * 1024
        with contextlib.ExitStack() as stack:
            if name == "redis":
                redis = ["redis-server", "--bind", "127.0.0.1", "--port", (redis_port := free_port()), "--save", ""]
                stack.enter_context(listening([*ON_LOAD_CORE, *redis, "--dir", work.folder], redis_port))
                output(["redis-cli", "-h", "127.0.0.1", "-p", redis_port, "SET", "page", page.decode()])
                source = f"redis://127.0.0.1:{redis_port}"
            else:
                (source := work.folder / "page").write_bytes(page)
            command = [*ON_SERVER_CORE, program("axum-service"), runtime, source, f"127.0.0.1:{port}"]
            server = stack.enter_context(listening(command, port))
            with connect(server) as client:
                fetch(client, "", page)
            yield stack.enter_context(loading(server, Traffic(1, len(page), 64)))

    labels = {"lapio": "hosted", "axum on tokio": "tokio"}
    contestants = {label: Resident(partial(serving, runtime)) for label, runtime in labels.items()}
    return Comparison(f"axum-{name}", title, contestants, ["axum-service", "redis", "tools"], [Goal(CPU, target)])


def key_value_store(name: str, test: str, work: Workspace) -> Sample:
    port, count = free_port(), int(COMMANDS_PER_SECOND * work.seconds)
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", work.folder]
    command: Command = [program("kv"), f"127.0.0.1:{port}"] if name == "lapio" else redis
    client = ["-h", "127.0.0.1", "-p", port]
    # It fails at an error reply.
    load = [*ON_LOAD_CORE, "redis-benchmark", *client, "-P", PIPELINE, "-r", KEYS, "-d", VALUE_BYTES, "--csv"]
    with listening([*ON_SERVER_CORE, *command], port) as server:
        output([*load, "-t", "set", "-n", min(count, 2 * KEYS)])
        before = server.cpu_seconds()
        report = output([*load, "-t", test, "-n", count], work.seconds).decode()
        cpu_ns = (server.cpu_seconds() - before) * 1e9 / count
        value = os.urandom(VALUE_BYTES // 2).hex()
        output(["redis-cli", *client, "SET", "probe", value])
        if output(["redis-cli", *client, "GET", "probe"]).strip() != value.encode():
            raise Failure("the server answered with the wrong bytes")
    return {"cpu_ns": cpu_ns, "rate": float(list(csv.reader(report.splitlines()))[-1][1])}


def hash_in_turn(path: Path) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(CHECKSUM_CHUNK))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()


def checksum(overlapped: bool, work: Workspace) -> Sample:
    with work.slow_disk() as root:
        path, start = root / "cold-64m.bin", time.monotonic()
        digest = output([program("checksum"), path]).decode().split()[0] if overlapped else hash_in_turn(path)
        seconds = time.monotonic() - start
    if digest != hash_in_turn(work.site / "64m.bin"):
        raise Failure("the sum is wrong")
    return {"seconds": seconds}


def wake_up(source: str) -> Comparison:
    def at(priority: str) -> Measure:
        return lambda work: figures([program("priority"), source, priority, work.seconds], work.seconds)

    contestants = {"urgent": at("urgent"), "no priority": at("normal")}
    title, goals = f"A task woken by a {source}, on a busy loop", [Goal(P99, 10.0, label="p99")]
    return Comparison(f"priority-{source}", title, contestants, ["contestants"], goals, subject="urgent")


HYPER = "hyper on tokio"
HELLO_WORLD = Section(
    "hello-world",
    [CPU],
    [
        hello_world("hello", "A handler, HTTP/1.1", 0, 1.2, {"lapio": ["hello"], HYPER: ["hyper-tokio"]}),
        hello_world("hello-h2c", "A handler, HTTP/2", 8, 2.0, {"lapio": ["hello"], HYPER: ["hyper-tokio", "h2c"]}),
        hello_world("hyper", "hyper through `compat`", 0, 0.95, {"lapio": ["hyper-lapio"], HYPER: ["hyper-tokio"]}),
        axum_service("redis", "axum under `host_tokio`, calling Redis", 0.95),
        axum_service("file", "axum under `host_tokio`, reading a cached file", 2.0),
    ],
    title="Handlers",
    notes="""lapio-http's `hello` example, hyper on lapio through `compat`, and axum on a loop that hosts tokio, each
        beside tokio's single-threaded runtime. HTTP/2 is in the clear.""",
    topic="library",
)
KV = Section(
    "kv",
    [COMMAND_CPU, RATE],
    [
        Comparison(
            f"kv-{test}",
            f"The kv example: {test.upper()}, {PIPELINE} at a time",
            {name: partial(key_value_store, name, test) for name in ("lapio", "Redis")},
            ["contestants", "redis"],
            [Goal(COMMAND_CPU)],
        )
        for test in ("set", "get")
    ],
    title="The kv example",
    notes="""redis-benchmark on 50 connections, with 100,000 keys of 64-byte values. The example does far less than
        Redis.""",
    topic="library",
)
CHECKSUM = Section(
    "checksum",
    [SECONDS],
    [
        Comparison(
            "checksum",
            "SHA-256 of 64 MiB on a slow disk",
            {"lapio": partial(checksum, True), "in turn": partial(checksum, False)},
            ["contestants", "slowdisk"],
            [Goal(SECONDS, 3.0)],
        )
    ],
    title="The checksum example",
    notes="""Beside a loop that reads a chunk of the same size and then hashes it with OpenSSL. The example's time
        includes its start.""",
    topic="files",
)
PRIORITY = Section(
    "priority",
    [P99, P50],
    [wake_up(source) for source in ("timer", "thread", "socket")],
    title="Priorities",
    notes="""A task's wake-up delay beside 64 tasks that each compute for 100 µs between yields.""",
    topic="runtime",
)
