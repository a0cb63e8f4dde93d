"""`lapio logd` beside rsyslog under 1,000 senders. A contestant fails unless each record is in its file exactly once."""

import contextlib
import json
import re
import socket
import ssl
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..model import PEAK_MEMORY, Comparison, Goal, Metric, Resident, Sample, Section, Turn
from ..processes import LAPIO, PATIENCE_SECONDS, Command, Failure, Server, built, free_port, listening
from ..workspace import Workspace

SENDERS = 1000
# A round of turns lasts over a second, so that every one of logd's has a sync to pay for.
TURN_SLICES = 4
RECORDS = Metric("records", "Records per second of CPU", more_is_better=True, short="a second")

TEXT = 'id=SSSS-%05d GET "/orders/7781/items?page=2" from 192.0.2.44 returned 200 in 12 ms, 5120 bytes'
RFC3164 = f"<134>{time.strftime('%b %e %H:%M:%S')} web-SSSS shop[4021]: {TEXT}"
RFC5424 = f'<134>1 2026-03-01T08:15:00.003412Z web-SSSS shop 4021 REQ [req@32473 zone="eu"] {TEXT}'
RECORD_ID = re.compile(rb"id=(\d+)-(\d+) ")
RELP_OFFERS = b"relp_version=0\nrelp_software=bench\ncommands=syslog"
# A session's `open` is its frame 1.
FIRST_RELP_NUMBER = 2

# Each key of a record, as the rsyslog property that holds it.
PROPERTIES = {
    "received": "timegenerated",
    "peer": "fromhost-ip",
    "facility": "syslogfacility-text",
    "severity": "syslogseverity-text",
    "timestamp": "timereported",
    "host": "hostname",
    "app": "app-name",
    "pid": "procid",
    "msgid": "msgid",
    "data": "structured-data",
    "message": "msg",
}


@dataclass(frozen=True)
class Load:
    template: str
    per_write: int
    writes: int  # by each sender, in a turn
    transport: str = "tcp"  # the name of logd's flag

    def block(self, numbers: range) -> bytes:
        """One write, in which SSSS stands for the sender."""
        frame = {"tcp": "{text}\n", "tls": "{size} {text}", "relp": "{number} syslog {size} {text}\n"}[self.transport]
        texts = ((number + FIRST_RELP_NUMBER, self.template % number) for number in numbers)
        return "".join(frame.format(number=number, size=len(text), text=text) for number, text in texts).encode()


Daemon = Callable[[str, int, Path, Workspace], Command]


def lapio(transport: str, port: int, output: Path, work: Workspace) -> Command:
    keys = ["--tls-cert", work.tls / "cert.pem", "--tls-key", work.tls / "key.pem"] if transport == "tls" else []
    return [built(LAPIO), "logd", f"--{transport}", f"127.0.0.1:{port}", "--output", output, *keys]


def rsyslog_input(transport: str, port: int, work: Workspace) -> str:
    where = f'address="127.0.0.1" port="{port}"'
    if transport == "relp":
        return f'module(load="imrelp") input(type="imrelp" {where})'
    if transport == "tls":
        cert, key = work.tls / "cert.pem", work.tls / "key.pem"
        return f"""
            global(defaultNetstreamDriverCAFile="{cert}" defaultNetstreamDriverCertFile="{cert}"
                   defaultNetstreamDriverKeyFile="{key}")
            module(load="imtcp" maxSessions="{2 * SENDERS}" streamDriver.name="ossl" streamDriver.mode="1"
                   streamDriver.authMode="anon")
            input(type="imtcp" {where})"""
    return f'module(load="imptcp" threads="1") input(type="imptcp" {where} socketBacklog="4096")'


def rsyslog(transport: str, port: int, output: Path, work: Workspace) -> Command:
    fields = "\n".join(
        f'property(outname="{key}" name="{name}" format="jsonf" dateFormat="rfc3339")'
        for key, name in PROPERTIES.items()
    )
    config = output.with_name("rsyslog.conf")
    config.write_text(f"""
        global(net.enableDNS="off" maxMessageSize="64k")
        main_queue(queue.size="100000" queue.dequeueBatchSize="4096" queue.timeoutEnqueue="60000")
        {rsyslog_input(transport, port, work)}
        template(name="json" type="list" option.jsonf="on") {{ {fields} }}
        if $inputname != "rsyslogd" then action(type="omfile" file="{output}" template="json" ioBufferSize="256k"
                                                flushOnTXEnd="off" asyncWriting="on" flushInterval="1")
    """)
    return ["rsyslogd", "-n", "-f", config, "-i", output.with_name("rsyslog.pid")]


def open_sender(server: Server, transport: str, tls: ssl.SSLContext | None) -> socket.socket:
    sender = socket.create_connection(("127.0.0.1", server.port), PATIENCE_SECONDS)
    sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if tls:
        return tls.wrap_socket(sender, server_hostname="127.0.0.1")
    if transport == "relp":
        sender.sendall(b"1 open %d %s\n" % (len(RELP_OFFERS), RELP_OFFERS))
        if b" 200 OK" not in sender.recv(4096):
            raise Failure("the RELP session was refused")
    return sender


def await_acknowledgements(senders: list[socket.socket], numbers: range) -> None:
    replies = b"".join(b"%d rsp 6 200 OK\n" % (number + FIRST_RELP_NUMBER) for number in numbers)
    for sender in senders:
        expected = replies
        while expected:
            got = sender.recv(len(expected))
            if not got or not expected.startswith(got):
                raise Failure(f"an acknowledgement is wrong: {got[:40]!r}")
            expected = expected[len(got) :]


def cpu_at_rest(server: Server) -> float:
    """Waits until the server has done what it was sent, so that its work does not run into another's turn."""
    used, deadline = -1.0, time.monotonic() + PATIENCE_SECONDS
    while (now := server.cpu_seconds()) - used > 0.0005 and time.monotonic() < deadline:
        used = now
        time.sleep(0.05)
    return now


def blocks_of(output: Path, lines: int) -> Iterator[bytes]:
    """The file in whole lines, as it grows to at least so many."""
    deadline, rest = time.monotonic() + PATIENCE_SECONDS, b""
    with output.open("rb") as file:
        while (read := file.read(1 << 20)) or lines > 0:
            if read:
                deadline = time.monotonic() + PATIENCE_SECONDS
            elif time.monotonic() > deadline:
                raise Failure(f"{lines} records never reached the file")
            else:
                time.sleep(0.05)
            whole, end, rest = (rest + read).rpartition(b"\n")
            if end:
                lines -= whole.count(b"\n") + 1
                yield whole + end


def verify(output: Path, per_sender: int, must_keep_order: bool) -> None:
    seen, expected, total = [bytearray(per_sender) for _ in range(SENDERS)], [0] * SENDERS, 0
    for block in blocks_of(output, SENDERS * per_sender):
        sample = json.loads(block[: block.index(b"\n")])
        if list(sample) != list(PROPERTIES) or (sample["app"], sample["pid"]) != ("shop", "4021"):
            raise Failure(f"a record has the wrong fields: {sample}")
        total += block.count(b"\n")
        for sender_digits, number_digits in RECORD_ID.findall(block):
            sender, number = int(sender_digits), int(number_digits)
            if must_keep_order and number != expected[sender]:
                raise Failure("a sender's records are out of order")
            seen[sender][number], expected[sender] = 1, number + 1
    missing = sum(numbers.count(0) for numbers in seen)
    if missing or total != SENDERS * per_sender:
        raise Failure(f"the file has {total} lines, and {missing} records are missing")


@contextlib.contextmanager
def receiving(daemon: Daemon, load: Load, work: Workspace) -> Iterator[Turn]:
    """Connecting is not measured. What a server does between its turns, such as a sync, counts in the next."""
    load, port = replace(load, writes=1) if work.quick else load, free_port()
    tls = ssl.create_default_context(cafile=work.tls / "cert.pem") if load.transport == "tls" else None
    with contextlib.ExitStack() as stack:
        output = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work.folder)), "out.jsonl")
        server = stack.enter_context(listening(daemon(load.transport, port, output, work), port))
        senders = [stack.enter_context(open_sender(server, load.transport, tls)) for _ in range(SENDERS)]
        names, sent, used = [b"%04d" % number for number in range(SENDERS)], 0, cpu_at_rest(server)

        def turn() -> Sample:
            nonlocal sent, used
            for _ in range(load.writes):
                numbers = range(sent, sent := sent + load.per_write)
                block = load.block(numbers)
                for sender, name in zip(senders, names):
                    sender.sendall(block.replace(b"SSSS", name))
                if load.transport == "relp":
                    await_acknowledgements(senders, numbers)
            before, used = used, cpu_at_rest(server)
            records = SENDERS * load.writes * load.per_write
            return {"records": records / (used - before), "peak_mib": server.peak_mib()}

        yield turn
        verify(output, sent, must_keep_order=daemon is lapio)


def beside_rsyslog(name: str, title: str, load: Load, ratio: float) -> Comparison:
    contestants = {daemon.__name__: Resident(partial(receiving, daemon, load)) for daemon in (lapio, rsyslog)}
    goals = [Goal(RECORDS, ratio), Goal(PEAK_MEMORY, label="memory")]
    return Comparison(f"logd-{name}", title, contestants, ["lapio", "rsyslog"], goals, turn_slices=TURN_SLICES)


def memory(name: str, title: str, load: Load) -> Comparison:
    def measure(work: Workspace) -> Sample:
        with receiving(lapio, load, work) as turn:
            return {"peak_mib": turn()["peak_mib"]}

    goals = [Goal(PEAK_MEMORY, most=64, label="MiB")]
    return Comparison(f"logd-{name}", title, {"lapio": measure}, ["lapio"], goals, once=True, by_name_only=True)


LOGD = Section(
    "logd",
    [RECORDS, PEAK_MEMORY],
    [
        beside_rsyslog("3164", "Syslog, RFC 3164, 100 records a write", Load(RFC3164, 100, 1), 5.0),
        beside_rsyslog("5424", "Syslog, RFC 5424, 100 records a write", Load(RFC5424, 100, 1), 5.0),
        beside_rsyslog("single", "Syslog, RFC 3164, one record a write", Load(RFC3164, 1, 50), 2.0),
        beside_rsyslog("tls", "Syslog over TLS, 100 records a write", Load(RFC5424, 100, 1, "tls"), 3.0),
        beside_rsyslog("relp", "RELP, 100 records a write", Load(RFC5424, 100, 1, "relp"), 3.0),
        memory("memory", "Syslog, 2 million records", Load(RFC5424, 250, 8)),
        memory("memory-tls", "Syslog over TLS, 2 million records", Load(RFC5424, 250, 8, "tls")),
        memory("memory-relp", "RELP, 2 million records", Load(RFC5424, 250, 8, "relp")),
    ],
    title="Syslog",
    notes="""1,000 TCP senders, and both servers write the same fields as JSON. Every record must be in the file
        once.""",
    topic="logd",
)
