"""`lapio serve` before a backend, beside other proxies. Each backend runs on the load's core."""

import contextlib
import glob
import os
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..loads import SLICE_SECONDS, cost_of, sliced
from ..model import CPU, Comparison, Goal, Resident, Section, Turn
from ..processes import (
    CORES,
    LAPIO,
    NGINX,
    ON_LOAD_CORE,
    ON_SERVER_CORE,
    PATIENCE_SECONDS,
    Command,
    Failure,
    Server,
    built,
    free_port,
    listening,
    output,
    started,
)
from ..servers import Conditions, run_haproxy, serving
from ..workspace import CIPHER, KEY_EXCHANGE, Workspace

UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
WEBSOCKET_KEY = b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
WEBSOCKET_ACCEPT = b"Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"
GRPC_MESSAGE = b"\0\0\0\0\x40" + bytes(64)
# Most turns are a burst of h2load's, which lasts longer than a slice.
TURN_SLICES = 2
NEEDS = ["lapio", "servers", "tools", "php"]
Start = Callable[..., contextlib.AbstractContextManager[Turn]]


@dataclass(frozen=True)
class Setup:
    backend: str
    protocol: str = "http"  # or grpc, php, websocket or events
    streams: bool = False  # whether bodies pass as they come
    compress: bool = False
    tls: Path | None = None
    root: Path | None = None  # for PHP


def lapio(given: Setup, port: int, scratch: Path, binary: Path = LAPIO) -> Command:
    command: list[object] = [built(binary), "serve", "--listen", f"127.0.0.1:{port}", "--threads=1", "--access-log=off"]
    if given.protocol == "php":
        return [*command, given.root, f"--php={given.backend}"]
    command += [f"--proxy=/={'h2c' if given.protocol == 'grpc' else 'http'}://{given.backend}"]
    command += ["--tls-cert", given.tls / "cert.pem", "--tls-key", given.tls / "key.pem"] if given.tls else []
    return command + ["--buffer=false"] * given.streams + ["--compress"] * given.compress


def run_nginx(scratch: Path, http: str) -> Command:
    paths = " ".join(f"{kind}_temp_path {scratch};" for kind in "client_body proxy fastcgi uwsgi scgi".split())
    (scratch / "conf").write_text(f"""
        daemon off; user root; pid {scratch}/pid; events {{ worker_connections 4000; }}
        http {{ access_log off; keepalive_requests 100000000; client_max_body_size 0; {paths} {http} }}""")
    return [built(NGINX), "-p", scratch, "-e", "stderr", "-c", scratch / "conf"]


def nginx(given: Setup, port: int, scratch: Path, streams: bool = False) -> Command:
    passing = "proxy_pass http://app; proxy_http_version 1.1; proxy_set_header X-Forwarded-For $remote_addr;"
    settings = {
        "http": f'{passing} proxy_set_header Connection "";',
        "events": f'{passing} proxy_set_header Connection "";',
        "websocket": f"{passing} proxy_set_header Connection upgrade; proxy_set_header Upgrade $http_upgrade;",
        "grpc": "grpc_pass app; grpc_set_header X-Forwarded-For $remote_addr;",
        "php": f"root {given.root}; include {NGINX.parent.parent}/etc/nginx/fastcgi.conf; "
        "fastcgi_keep_conn on; fastcgi_pass app;",
    }[given.protocol]
    if streams or given.streams:
        settings += "proxy_buffering off; proxy_request_buffering off; client_body_buffer_size 256k;"
        settings += "proxy_buffer_size 64k; proxy_buffers 4 64k;"
    settings += "gzip on; gzip_proxied any;" * given.compress
    tls = f"ssl_certificate {given.tls}/cert.pem; ssl_certificate_key {given.tls}/key.pem;" if given.tls else ""
    kept = 16 if given.protocol == "php" else 256
    return run_nginx(
        scratch,
        f"""upstream app {{ server {given.backend}; keepalive {kept}; keepalive_requests 100000000; }}
        server {{ listen 127.0.0.1:{port} {"ssl" if tls else ""}; http2 on; {tls} location / {{ {settings} }} }}""",
    )


def haproxy(given: Setup, port: int, scratch: Path) -> Command:
    if given.tls:
        (scratch / "pair").write_bytes(b"".join((given.tls / name).read_bytes() for name in ("cert.pem", "key.pem")))
    return run_haproxy(
        scratch,
        f"127.0.0.1:{port}" + f" ssl crt {scratch}/pair alpn h2" * bool(given.tls),
        given.backend + " proto h2" * (given.protocol == "grpc"),
        "option splice-auto",
        "option http-no-delay" * (given.protocol == "events"),
        "compression algo gzip" * given.compress,
    )


PROXIES: dict[str, Callable[[Setup, int, Path], Command]] = {
    "lapio": lapio,
    "nginx": nginx,
    "nginx-streaming": partial(nginx, streams=True),
    "haproxy": haproxy,
}


@contextlib.contextmanager
def running(command: Callable[[int, Path], Command], core: Command) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch, listening([*core, *command(port, Path(scratch))], port) as server:
        yield server


def proxying(name: str, given: Setup) -> contextlib.AbstractContextManager[Server]:
    return running(partial(PROXIES[name], given), ON_SERVER_CORE)


def origin(root: Path) -> contextlib.AbstractContextManager[Server]:
    """Sends files, reads an upload whole before it answers, and answers a call as a gRPC server does.

    A `mirror` is what has it read a call's message first."""
    (root / "reply").write_bytes(GRPC_MESSAGE)
    server = """sendfile on; open_file_cache max=9; client_body_buffer_size 2m; server {{
        listen 127.0.0.1:{port}; http2 on; root {root}; location = /done {{ return 200; }}
        location /upload {{ rewrite ^ /done break; proxy_pass http://127.0.0.1:{port};
            proxy_pass_request_body off; proxy_set_header Content-Length 0; }}
        location /call {{ mirror /done; error_page 405 =200 /reply; try_files /reply =404; }}
        location = /reply {{ default_type application/grpc; etag off; max_ranges 0; sendfile off;
            add_trailer grpc-status 0; }} }}"""
    return running(lambda port, scratch: run_nginx(scratch, server.format(port=port, root=root)), ON_LOAD_CORE)


def h2load(count: int, body_bytes: range, *options: object) -> int:
    report = output([*ON_LOAD_CORE, "h2load", f"-n{count}", *options]).decode()
    received = int(report.split(") data")[0].rsplit("(", 1)[1])
    if f" {count} 2xx" not in report or f" {count} succeeded" not in report or received // count not in body_bytes:
        raise Failure(f"h2load saw errors or wrong lengths:\n{report[-700:]}")
    return count


def exactly(size: int) -> range:
    return range(size, size + 1)


def over_http2(server: Server, path: str) -> list[str]:
    return ["-c16", "-m8", f"--tls13-ciphers={CIPHER}", f"--groups={KEY_EXCHANGE}", f"https://{server.address}/{path}"]


@contextlib.contextmanager
def downloads(size: int, connections: int, name: str, work: Workspace) -> Iterator[Turn]:
    files = work.numbered(1, size)
    small = serving("floor", Conditions(files, pinned=False), ON_LOAD_CORE)
    with small if size < 1 << 20 else origin(files) as backend, proxying(name, Setup(backend.address)) as proxy:
        with sliced("slice-load", proxy, connections, "get", size, 1) as turn:
            yield turn


@contextlib.contextmanager
def from_http2(name: str, work: Workspace) -> Iterator[Turn]:
    with serving("floor", Conditions(work.numbered(1, 1 << 10), pinned=False), ON_LOAD_CORE) as backend:
        with proxying(name, Setup(backend.address, tls=work.tls)) as proxy:
            yield cost_of(proxy, lambda: h2load(6000, exactly(1 << 10), *over_http2(proxy, "0.bin")))


@contextlib.contextmanager
def uploads(streams: bool, name: str, work: Workspace) -> Iterator[Turn]:
    files = work.numbered(1, 1 << 20)
    with origin(files) as backend, proxying(name, Setup(backend.address, streams=streams)) as proxy:
        options = ["--h1", "-c8", "-d", files / "0.bin", f"http://{proxy.address}/upload"]
        yield cost_of(proxy, lambda: h2load(64, exactly(0), *options))


@contextlib.contextmanager
def calls(name: str, work: Workspace) -> Iterator[Turn]:
    files = work.numbered(1, 1 << 10)
    with origin(files) as backend, proxying(name, Setup(backend.address, "grpc", tls=work.tls)) as proxy:
        options = ["-d", files / "reply", "-H", "content-type: application/grpc", "-H", "te: trailers"]
        yield cost_of(proxy, lambda: h2load(3200, exactly(len(GRPC_MESSAGE)), *options, *over_http2(proxy, "call")))


@contextlib.contextmanager
def compressed(size: int, name: str, work: Workspace) -> Iterator[Turn]:
    with origin(work.text(size)) as backend, proxying(name, Setup(backend.address, compress=True)) as proxy:
        options = ["--h1", "-c8", "-H", "Accept-Encoding: gzip", f"http://{proxy.address}/0.html"]
        yield cost_of(proxy, lambda: h2load((4 << 20) // size, range(1, size * 3 // 4), *options))


@contextlib.contextmanager
def php_page(name: str, _: Workspace) -> Iterator[Turn]:
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        (root / "index.php").write_text("<?php echo str_repeat('a', 1000);")
        (root / "conf").write_text(f"error_log=/dev/null\n[app]\nlisten={root}/socket\npm=static\npm.max_children=24\n")
        with started([*ON_LOAD_CORE, max(glob.glob("/usr/sbin/php-fpm*")), "-FR", "-y", root / "conf"]):
            time.sleep(1)
            with proxying(name, Setup(f"unix:{root}/socket", "php", root=root)) as proxy:
                options = ["--h1", "-c16", f"http://{proxy.address}/index.php"]
                yield cost_of(proxy, lambda: h2load(1600, exactly(1000), *options))


@contextlib.contextmanager
def on_load_core() -> Iterator[None]:
    os.sched_setaffinity(0, CORES[-1:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


def read_until(end: bytes, peer: socket.socket) -> bytes:
    received = b""
    while not received.endswith(end):
        if not (more := peer.recv(1 << 20)):
            raise Failure("the proxy closed a connection")
        received += more
    return received


@contextlib.contextmanager
def messages(protocol: str, size: int, connections: int, name: str, _: Workspace) -> Iterator[Turn]:
    """This process is both ends of every connection. A WebSocket's messages go each way in turn, and events one way."""
    is_websocket, message = protocol == "websocket", b"data: ".ljust(size - 2, b"a") + b"\n\n"
    answer = b"101 Switching Protocols\r\n" + UPGRADE + WEBSOCKET_ACCEPT
    if not is_websocket:
        answer = b"200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n"
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", free_port())))
        listener.settimeout(PATIENCE_SECONDS)
        proxy = stack.enter_context(proxying(name, Setup(f"127.0.0.1:{listener.getsockname()[1]}", protocol)))
        pairs = []
        for _ in range(connections):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), PATIENCE_SECONDS))
            client.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n" + (UPGRADE + WEBSOCKET_KEY) * is_websocket + b"\r\n")
            backend = stack.enter_context(listener.accept()[0])
            backend.settimeout(PATIENCE_SECONDS)
            read_until(b"\r\n\r\n", backend)
            backend.sendall(b"HTTP/1.1 " + answer + b"\r\n")
            read_until(b"\r\n\r\n", client)
            pairs.append((backend, client))
        ways = [pairs, [pair[::-1] for pair in pairs]] if is_websocket else [pairs]
        sent, end = (message, b"\n\n") if is_websocket else (b"%x\r\n%s\r\n" % (size, message), b"\n\n\r\n")

        @on_load_core()
        def one_slice() -> int:
            count, deadline = 0, time.monotonic() + SLICE_SECONDS
            while time.monotonic() < deadline:
                for way in ways:
                    for sender, _ in way:
                        sender.sendall(sent)
                    if any(len(read_until(end, receiver)) < size for _, receiver in way):
                        raise Failure("a message was cut short")
                    count += len(way)
            return count

        yield cost_of(proxy, one_slice)


def row(name: str, title: str, work: Start, target: float, *peers: str) -> Comparison:
    contestants = {it: Resident(partial(work, it)) for it in ("lapio", *peers)}
    return Comparison(f"proxy-{name}", title, contestants, NEEDS, [Goal(CPU, target)], turn_slices=TURN_SLICES)


STREAMING = ("nginx-streaming", "haproxy")
PROXY = Section(
    "proxy",
    [CPU],
    [
        row("h2", "A 1 KiB reply, to HTTP/2 clients", from_http2, 1.4, "haproxy"),
        row("100k", "A 100 KiB reply", partial(downloads, 100 << 10, 64), 1.0, *STREAMING),
        row("10m", "A 10 MiB reply", partial(downloads, 10 << 20, 8), 1.8, *STREAMING),
        row("upload", "A 1 MiB upload, gathered", partial(uploads, False), 2.0, "nginx"),
        row("upload-streamed", "A 1 MiB upload, streamed", partial(uploads, True), 1.3, *STREAMING),
        row("php", "A small PHP page", php_page, 1.3, "nginx"),
        row("grpc", "A unary gRPC call", calls, 1.5, "nginx", "haproxy"),
        row("websocket", "A WebSocket message of 128 bytes", partial(messages, "websocket", 128, 64), 1.0, *STREAMING),
        row("websocket-large", "A message of 256 KiB", partial(messages, "websocket", 256 << 10, 8), 1.0, *STREAMING),
        row("events", "An event of 128 bytes", partial(messages, "events", 128, 64), 1.0, *STREAMING),
        row("events-large", "An event of 64 KiB", partial(messages, "events", 64 << 10, 8), 1.0, *STREAMING),
        row("gzip", "A 4 KiB reply, gzipped", partial(compressed, 4 << 10), 1.0, "nginx", "haproxy"),
        row("gzip-large", "A 256 KiB reply, gzipped", partial(compressed, 256 << 10), 1.0, "nginx", "haproxy"),
    ],
    title="The proxy's other works",
    notes="""Each backend runs on the load's core, and all keep their connections to it. `nginx-streaming` has its
        buffering off, and HAProxy may splice. Each compresses at its default level: HAProxy's is the fastest, and its
        output the largest.""",
    topic="proxy",
)
