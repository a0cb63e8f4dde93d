"""What a connection that does nothing costs a web server in resident memory."""

import contextlib
import socket
import time
from functools import partial

from ..loads import connect, fetch
from ..model import Comparison, Goal, Metric, Sample, Section
from ..processes import PATIENCE_SECONDS, Failure, Server
from ..servers import RIVALS, Conditions, serving
from ..workspace import Workspace

BYTES = Metric("bytes", "Bytes per connection", short="bytes")
RESIDENT = Metric("resident_mib", "Resident memory in all, MiB")
AFTER = Metric("after_mib", "Resident memory after the clients have left, MiB")
SETTLE_SECONDS, RETURN_SECONDS = 0.25, 3.0
STALLING_BYTES = 1 << 20
DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8


def frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def http2_requests(count: int) -> bytes:
    """With windows so wide that only TCP holds the server back."""
    wide, get = (1 << 30).to_bytes(4), b"\x82\x86\x04\x06/0.bin\x01\x09localhost"
    settings = frame(SETTINGS, 0, 0, b"\0\4" + wide) + frame(WINDOW_UPDATE, 0, 0, wide) + frame(SETTINGS, 1, 0, b"")
    requests = (frame(HEADERS, 5, 1 + 2 * number, get) for number in range(count))
    return b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings + b"".join(requests)


def http2_client(server: Server, streams: int) -> socket.socket:
    """Reads up to the first data of a reply, and no further. Its small buffers keep the kernel's share small."""
    client = socket.socket()
    client.settimeout(PATIENCE_SECONDS)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
    client.connect(("127.0.0.1", server.port))
    client.sendall(http2_requests(streams))
    with client.makefile("rb") as frames:
        while len(head := frames.read(9)) == 9:
            if head[3] == DATA:
                return client
            payload = frames.read(int.from_bytes(head[:3]))
            # HPACK's one byte for the status 200, perhaps after a change of the table's size.
            if head[3] == HEADERS and 0x88 not in payload[:4]:
                break
    raise Failure("the server did not answer over HTTP/2 with 200")


def held(name: str, clients: int, size: int, streams: int, work: Workspace) -> Sample:
    """`streams` is 0 for HTTP/1.1. A tenth as many clients come first, so that what is set up once is not counted."""
    root, clients = work.numbered(1, size), clients // 10 if work.quick else clients
    page, resident = (root / "0.bin").read_bytes(), []
    with serving(name, Conditions(root, cleartext_http2=bool(streams))) as server:
        with contextlib.ExitStack() as connected:
            for count in (clients // 10, clients):
                for _ in range(count):
                    if streams:
                        connected.enter_context(http2_client(server, streams))
                    else:
                        fetch(connected.enter_context(connect(server)), "0.bin", page)
                time.sleep(SETTLE_SECONDS)
                resident.append(server.rss_kib())
            if server.sockets() < clients + clients // 10:
                raise Failure("the server has dropped connections")
        sample = {BYTES.key: (resident[1] - resident[0]) * 1024 / clients, RESIDENT.key: resident[1] / 1024}
        if size > STALLING_BYTES:
            time.sleep(RETURN_SECONDS)
            sample[AFTER.key] = server.rss_kib() / 1024
    return sample


def memory(name: str, title: str, clients: int, size: int, streams: int, most: int | None) -> Comparison:
    # With many streams the peers would open a file, and fill a buffer, for each of 200,000.
    servers = RIVALS if not streams else ["lapio", "nginx", "h2o"] if streams == 1 else ["lapio"]
    contestants = {server: partial(held, server, clients, size, streams) for server in servers}
    goals = [Goal(BYTES, most=most)]
    return Comparison(f"memory-{name}", title, contestants, ["lapio", "servers"], goals, once=True)


MEMORY = Section(
    "memory",
    [BYTES, RESIDENT, AFTER],
    [
        memory("idle", "An idle HTTP/1.1 connection", 5000, 8 << 10, 0, most=1000),
        memory("h2-idle", "An idle HTTP/2 connection", 2000, 1 << 10, 1, most=2 << 10),
        memory("h2-stalled", "A stalled HTTP/2 connection", 2000, 10 << 20, 1, most=64 << 10),
        memory("h2-streams", "A stalled HTTP/2 connection, 100 streams", 2000, 10 << 20, 100, most=64 << 10),
    ],
    title="Connections that do nothing",
    notes="""The growth in resident memory over 5,000 HTTP/1.1 connections, or 2,000 HTTP/2 connections in the clear. An
        idle one has had one answer. A stalled one has asked for 10 MiB on each stream, with wide windows, and does not
        read. Memory that a server sets aside at its start, as nginx does, shows only in the total. The kernel's sockets
        are not counted. The last table is three seconds after the clients have gone.""",
)
