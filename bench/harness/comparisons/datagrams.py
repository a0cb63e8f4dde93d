"""`lapio logd` beside rsyslog on UDP and on a socket like /dev/log. Each record must be in the file exactly once."""

import contextlib
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..model import PEAK_MEMORY, Comparison, Goal, Resident, Sample, Section, Turn
from ..processes import Command, free_port, listening
from ..workspace import Workspace
from . import logd
from .logd import RECORDS, RFC3164, SENDERS, cpu_at_rest, verify

# A stack trace, which is what makes a message long.
TRACE = " at com.example.shop.orders.OrderService.place(OrderService.java:118)" * 100
# After each burst, since UDP has no back-pressure.
PAUSE_SECONDS = 0.0005


@dataclass(frozen=True)
class Load:
    is_udp: bool
    text: str
    burst: int
    per_sender: int  # in a turn

    def datagrams(self, numbers: range) -> list[bytes]:
        # `syslog(3)` names no host.
        template = (RFC3164 if self.is_udp else RFC3164.replace("web-SSSS ", "")) + self.text
        texts = [(template % number).encode() for number in numbers]
        return [text.replace(b"SSSS", b"%04d" % sender) for text in texts for sender in range(SENDERS)]


# Each has a TCP port too, which shows when it has started.
Daemon = Callable[[int, Path, Workspace], Command]


def lapio(port: int, output: Path, work: Workspace) -> Command:
    return [*logd.lapio("tcp", port, output, work), "--udp", f"127.0.0.1:{port}", "--unix", output.with_name("log")]


def rsyslog(port: int, output: Path, work: Workspace) -> Command:
    command = logd.rsyslog("tcp", port, output, work)
    with output.with_name("rsyslog.conf").open("a") as config:
        config.write(f"""
            module(load="imudp" batchSize="128") input(type="imudp" address="127.0.0.1" port="{port}" rcvBufSize="4m")
            module(load="imuxsock" sysSock.use="off") input(type="imuxsock" socket="{output.with_name("log")}")
        """)
    return command


@contextlib.contextmanager
def receiving(daemon: Daemon, load: Load, work: Workspace) -> Iterator[Turn]:
    port = free_port()
    with contextlib.ExitStack() as stack:
        output = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work.folder)), "out.jsonl")
        server = stack.enter_context(listening(daemon(port, output, work), port))
        sender = stack.enter_context(socket.socket(socket.AF_INET if load.is_udp else socket.AF_UNIX, socket.SOCK_DGRAM))
        sent, used = 0, cpu_at_rest(server)
        sender.connect(("127.0.0.1", port) if load.is_udp else str(output.with_name("log")))

        def turn() -> Sample:
            nonlocal sent, used
            datagrams = load.datagrams(range(sent, sent := sent + load.per_sender))
            for count, datagram in enumerate(datagrams, 1):
                sender.send(datagram)
                if count % load.burst == 0:
                    time.sleep(PAUSE_SECONDS)
            before, used = used, cpu_at_rest(server)
            return {"records": len(datagrams) / (used - before), "peak_mib": server.peak_mib()}

        yield turn
        verify(output, sent, must_keep_order=daemon is lapio)


def beside_rsyslog(name: str, title: str, load: Load) -> Comparison:
    contestants = {daemon.__name__: Resident(partial(receiving, daemon, load)) for daemon in (lapio, rsyslog)}
    goals = [Goal(RECORDS)]
    return Comparison(f"logd-{name}", title, contestants, ["lapio", "rsyslog"], goals, turn_slices=logd.TURN_SLICES)


DATAGRAMS = Section(
    "datagrams",
    [RECORDS, PEAK_MEMORY],
    [
        beside_rsyslog("udp", "Syslog by UDP, in bursts of 50", Load(True, "", 50, 5)),
        beside_rsyslog("udp-large", "Syslog by UDP, 7 KB each", Load(True, TRACE, 10, 1)),
        beside_rsyslog("unix", "Syslog by /dev/log, in bursts of 50", Load(False, "", 50, 5)),
        beside_rsyslog("unix-large", "Syslog by /dev/log, 7 KB each", Load(False, TRACE, 10, 1)),
    ],
    title="Syslog in datagrams",
    notes="""One socket sends for 1,000 hosts, and pauses for 0.5 ms after each burst: of 50 short messages, or of 10 long
        ones. Each record must be in the file exactly once.""",
    topic="logd",
)
