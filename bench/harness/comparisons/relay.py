"""`lapio logd` as a relay, with 20,000 hosts, and on two loops. A contestant fails if a record is missing."""

import contextlib
import socket
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..model import PEAK_MEMORY, Comparison, Goal, Metric, Sample, Section
from ..processes import LAPIO, Command, Failure, Server, built, free_port, listening
from ..workspace import Workspace
from .logd import RECORDS, RFC5424, Load, await_acknowledgements, blocks_of, cpu_at_rest, open_sender

PER_SECOND = Metric("per_second", "Records a second", more_is_better=True, short="records/s")
RELAY_SENDERS = 10
HOSTS, DATAGRAMS_PER_SECOND, HOSTS_SECONDS = 20_000, 50_000, 8
Relay = Callable[[int, int, Path], Command]


def logd(flag: str, port: int, *flags: str | Path) -> contextlib.AbstractContextManager[Server]:
    return listening([built(LAPIO), "logd", flag, str(port), *flags], port)


def lapio(port: int, to: int, queue: Path) -> Command:
    return [built(LAPIO), "logd", "--relp", str(port), "--forward", f"relp://127.0.0.1:{to}", "--queue", queue]


def rsyslog(port: int, to: int, queue: Path) -> Command:
    """With a queue that is on the disk, and synced, before a message is acknowledged."""
    config = queue / "rsyslog.conf"
    config.write_text(f"""
        global(net.enableDNS="off" workDirectory="{queue}")
        module(load="imrelp") module(load="omrelp")
        ruleset(name="relay" queue.type="Disk" queue.filename="queue" queue.syncQueueFiles="on"
                queue.checkpointInterval="1" queue.maxFileSize="16m" queue.dequeueBatchSize="1024") {{
            action(type="omrelp" target="127.0.0.1" port="{to}" windowSize="1024"
                   template="RSYSLOG_SyslogProtocol23Format")
        }}
        input(type="imrelp" address="127.0.0.1" port="{port}" ruleset="relay")
    """)
    return ["rsyslogd", "-n", "-f", config, "-i", queue / "rsyslog.pid"]


def count_lines(output: Path, expected: int) -> None:
    if (found := sum(block.count(b"\n") for block in blocks_of(output, expected))) != expected:
        raise Failure(f"{found} records arrived, of {expected}")


def forwarding(relay: Relay, work: Workspace) -> Sample:
    """RELP in and out, until the collector has all."""
    load, port, to = Load(RFC5424, 100, 1, "relp"), free_port(), free_port()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work.folder)))
        stack.enter_context(logd("--relp", to, "--output", folder / "out"))
        server = stack.enter_context(listening(relay(port, to, folder), port))
        senders = [stack.enter_context(open_sender(server, "relp", None)) for _ in range(RELAY_SENDERS)]
        sent, used, began = 0, cpu_at_rest(server), time.monotonic()
        while time.monotonic() - began < work.seconds:
            numbers = range(sent, sent := sent + load.per_write)
            block = load.block(numbers)
            for sender in senders:
                sender.sendall(block)
            await_acknowledgements(senders, numbers)
        count_lines(folder / "out", records := sent * RELAY_SENDERS)
        took = time.monotonic() - began
        return {"per_second": records / took, "records": records / (cpu_at_rest(server) - used)}


def many_hosts(work: Workspace) -> Sample:
    """Datagrams at a fixed rate, each for the next host, of which none has a file at first."""
    datagrams = [(RFC5424 % 0).replace("SSSS", str(host)).encode() for host in range(HOSTS)]
    total, port = DATAGRAMS_PER_SECOND * (1 if work.quick else HOSTS_SECONDS), free_port()
    with tempfile.TemporaryDirectory(dir=work.folder) as folder, socket.socket(type=socket.SOCK_DGRAM) as sender:
        with logd("--tcp-udp", port, "--output-template", f"{folder}/{{host}}/all.jsonl") as server:
            sender.connect(("127.0.0.1", port))
            began = time.monotonic()
            for number in range(total):
                sender.send(datagrams[number % HOSTS])
                if number % 50 == 49:
                    time.sleep(max(0, began + number / DATAGRAMS_PER_SECOND - time.monotonic()))
            took = time.monotonic() - began
            time.sleep(2)
            used, peak = cpu_at_rest(server), server.peak_mib()
        if (found := sum(file.read_bytes().count(b"\n") for file in Path(folder).glob("*/all.jsonl"))) != total:
            raise Failure(f"{total - found} records of {total} were dropped")
    return {"per_second": total / took, "records": total / used, "peak_mib": peak}


def flood(loops: int, work: Workspace) -> Sample:
    """Two connections send as fast as they can, and close. The records go to the null device, so no disk sets the pace."""
    port, block, blocks = free_port(), Load(RFC5424, 1, 1).block(range(5000)), 20 if work.quick else 400

    def send() -> None:
        with socket.create_connection(("127.0.0.1", port)) as sender:
            for _ in range(blocks):
                sender.sendall(block)
            sender.shutdown(socket.SHUT_WR)
            sender.recv(1)

    with logd("--tcp", port, "--output", "/dev/null", "--threads", str(loops)) as server:
        threads, began = [threading.Thread(target=send) for _ in range(2)], time.monotonic()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        records, took = 2 * blocks * 5000, time.monotonic() - began
        return {"per_second": records / took, "records": records / cpu_at_rest(server)}


RELAY = Section(
    "relay",
    [PER_SECOND, RECORDS, PEAK_MEMORY],
    [
        Comparison(
            "logd-forward",
            "Forwarding through a synced queue",
            {relay.__name__: partial(forwarding, relay) for relay in (lapio, rsyslog)},
            ["lapio", "rsyslog"],
            [Goal(PER_SECOND, 5.0), Goal(RECORDS, 5.0, label="CPU")],
        ),
        Comparison("logd-hosts", "20,000 files, by UDP", {"lapio": many_hosts}, ["lapio"], once=True, by_name_only=True),
        Comparison(
            "logd-loops",
            "Two loops beside one",
            {"lapio": partial(flood, 2), "one loop": partial(flood, 1)},
            ["lapio"],
            [Goal(PER_SECOND, 1.0)],
        ),
    ],
    title="logd as a relay",
    notes="""Ten RELP senders wait for each 100 acknowledgements, and a second logd collects. rsyslog has a disk queue
        that it syncs, as logd does. In `bench/run logd-hosts`, 20,000 hosts send 50,000 datagrams a second for 8 s, and
        none may be dropped.""",
    topic="logd",
)
