"""The web servers, and the settings that each is given."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .processes import CADDY, LAPIO, NGINX, ON_SERVER_CORE, Command, Server
from .processes import built, debian_nginx, free_port, listening, program


@dataclass(frozen=True)
class Conditions:
    root: Path
    threads: int = 1
    pinned: bool = True
    tls: Path | None = None
    small_files: bool = False  # where copying beats sendfile
    access_log: bool = False
    as_nobody: bool = False
    more: str = ""  # of its own configuration, in which PORT stands for its port
    # For lapio, nginx and haproxy.
    backend: str | None = None
    # For lapio and nginx.
    compress: bool = False
    cleartext_http2: bool = False
    # For nginx-debian. lapio and Caddy have it wherever they have TLS.
    http3: bool = False
    # For lapio.
    epoll: bool = False
    lapio: Path = LAPIO


def lapio(given: Conditions, port: int, scratch: Path) -> Command:
    command: list[object] = [built(given.lapio), "serve", given.root, "--listen", f"127.0.0.1:{port}"]
    command += ["--threads", given.threads, "--access-log", scratch / "access.log" if given.access_log else "off"]
    if given.tls:
        command += ["--tls-cert", given.tls / "cert.pem", "--tls-key", given.tls / "key.pem"]
    if given.epoll:
        command += ["--backend", "epoll"]
    if given.backend:
        command += ["--proxy", f"/=http://{given.backend}"]
    if given.compress:
        command += ["--compress"]
    if given.more:
        (scratch / "conf").write_text(given.more)
        command += ["--config", scratch / "conf"]
    if given.as_nobody:
        command[:0] = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    return command


def lapio_small_cache(given: Conditions, port: int, scratch: Path) -> Command:
    return [*lapio(given, port, scratch), "--cache-size", "64M"]


def nginx(
    given: Conditions, port: int, scratch: Path, tuning: str = "open_file_cache max=15000;", debian: bool = False
) -> Command:
    listen = ["backlog=4096", "ssl" if given.tls else "", "reuseport" if given.threads > 1 else ""]
    log = f"{scratch}/access.log combined buffer=64k flush=1s" if given.access_log else "off"
    http = [tuning, *(f"{kind}_temp_path {scratch};" for kind in "client_body proxy fastcgi uwsgi scgi".split())]
    server = [f"root {given.root};"]
    if not given.small_files and not given.tls:
        http.append("sendfile on; tcp_nopush on;")
    if given.tls:
        server.append(f"ssl_certificate {given.tls}/cert.pem; ssl_certificate_key {given.tls}/key.pem;")
        server.append("ssl_protocols TLSv1.3;")
    if given.tls or given.cleartext_http2:
        server.append("http2 on;")
    if given.http3:
        server.append(f"listen 127.0.0.1:{port} quic rcvbuf=4m sndbuf=4m;")
        server.append("quic_gso on; http3_stream_buffer_size 1m; output_buffers 2 256k;")
    if given.compress:
        http.append("gzip on;")
    if given.backend:
        http.append(f"upstream app {{ server {given.backend}; keepalive 128; keepalive_requests 100000000; }}")
        server.append("""location / { proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_set_header X-Forwarded-For $remote_addr; }""")
    (scratch / "conf").write_text(f"""
        daemon off; user {"nobody nogroup" if given.as_nobody else "root"}; pid {scratch}/pid;
        worker_processes {given.threads}; worker_rlimit_nofile 19000;
        events {{ worker_connections 16000; }}
        http {{
            include {NGINX.parent.parent}/etc/nginx/mime.types; keepalive_requests 100000000;
            {"" if "access_log" in given.more else f"access_log {log};"}
            {" ".join(http)}
            server {{ listen 127.0.0.1:{port} {" ".join(listen)}; {" ".join(server)} }}
            {given.more.replace("PORT", str(port))}
        }}""")
    return [*(debian_nginx() if debian else [built(NGINX)]), "-p", scratch, "-e", "stderr", "-c", scratch / "conf"]


def nginx_aio(given: Conditions, port: int, scratch: Path) -> Command:
    return nginx(given, port, scratch, "open_file_cache max=15000; aio threads; sendfile_max_chunk 512k;")


def nginx_fresh(given: Conditions, port: int, scratch: Path) -> Command:
    return nginx(given, port, scratch, tuning="")


def h2o(given: Conditions, port: int, scratch: Path) -> Command:
    tls = f", ssl: {{certificate-file: {given.tls}/cert.pem, key-file: {given.tls}/key.pem, ocsp-update-interval: 0}}"
    (scratch / "conf").write_text(
        f"num-threads: {given.threads}\nmax-connections: 16000\nuser: {'nobody' if given.as_nobody else 'root'}\n"
        f"http1-request-timeout: 60\nhttp2-idle-timeout: 60\nlisten: {{host: 127.0.0.1, port: {port}{tls if given.tls else ''}}}\n"
        # With tickets it gives none for a resumed session, and a client uses each only once.
        "ssl-session-resumption: {mode: cache}\n"
        f"hosts: {{default: {{paths: {{/: {{file.dir: {given.root}}}}}}}}}\n"
        + (f"access-log: {scratch}/access.log\n" if given.access_log else "")
        + given.more
    )
    return ["h2o", "-c", scratch / "conf"]


def lighttpd(given: Conditions, port: int, scratch: Path, cache: str = "simple") -> Command:
    log = f'server.modules += ("mod_accesslog")\naccesslog.filename = "{scratch}/access.log"'
    user = 'server.username = "nobody"\nserver.groupname = "nogroup"'
    (scratch / "conf").write_text(f"""
        server.bind = "127.0.0.1"
        server.port = {port}
        server.document-root = "{given.root}"
        server.max-keep-alive-requests = 65535
        server.stat-cache-engine = "{cache}"
        server.max-fds = 19000
        server.max-connections = 6000
        server.listen-backlog = 4096
        server.max-keep-alive-idle = 60
        {log if given.access_log else ""}
        {user if given.as_nobody else ""}
        {given.more}
    """)
    return ["lighttpd", "-D", "-f", scratch / "conf"]


def run_haproxy(scratch: Path, bind: str, server: str, *options: str) -> Command:
    more = "\n".join(options)
    (scratch / "conf").write_text(f"""
        global
            nbthread 1
            maxconn 4000
        listen web
            mode http
            bind {bind}
            option forwardfor
            http-reuse always
            timeout client 60s
            timeout server 60s
            timeout connect 5s
            {more}
            server app {server}\n""")
    return ["haproxy", "-db", "-f", scratch / "conf"]


def haproxy(given: Conditions, port: int, scratch: Path) -> Command:
    return run_haproxy(scratch, f"127.0.0.1:{port}", f"{given.backend}")


def caddy(given: Conditions, port: int, scratch: Path, collector: str = "GOGC=400") -> Command:
    """Over TLS only. It takes its number of threads from the cores that it may use."""
    server = {
        "listen": [f"127.0.0.1:{port}"],
        "automatic_https": {"disable": True},
        "tls_connection_policies": [{}],
        "routes": [{"handle": [{"handler": "file_server", "root": str(given.root)}]}],
    }
    keys = {"certificate": f"{given.tls}/cert.pem", "key": f"{given.tls}/key.pem"}
    tls = {"certificates": {"load_files": [keys]}, "disable_ocsp_stapling": True}
    apps = {"http": {"servers": {"site": server}}, "tls": tls}
    (scratch / "conf.json").write_text(json.dumps({"admin": {"disabled": True}, "apps": apps}))
    folders = [f"XDG_{kind}_HOME={scratch}" for kind in ("CONFIG", "DATA")]
    return ["env", *folders, collector, built(CADDY), "run", "--config", scratch / "conf.json"]


def floor(given: Conditions, port: int, scratch: Path) -> Command:
    return [program("http-floor"), f"127.0.0.1:{port}", given.root]


SERVERS: dict[str, Callable[[Conditions, int, Path], Command]] = {
    "lapio": lapio,
    "lapio-64m": lapio_small_cache,
    "nginx": nginx,
    "nginx-debian": partial(nginx, debian=True),
    "nginx-aio": nginx_aio,
    "nginx-fresh": nginx_fresh,
    "h2o": h2o,
    "lighttpd": lighttpd,
    "lighttpd-fresh": partial(lighttpd, cache="disable"),
    "haproxy": haproxy,
    "caddy": caddy,
    "caddy-frugal": partial(caddy, collector="GOGC=100"),
    "floor": floor,
}
RIVALS = ["lapio", "nginx", "h2o", "lighttpd"]


@contextlib.contextmanager
def serving(name: str, given: Conditions, prefix: Command = ()) -> Iterator[Server]:
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch).chmod(0o1777 if given.as_nobody else 0o700)
        command = [*prefix, *(ON_SERVER_CORE if given.pinned else []), *SERVERS[name](given, port, Path(scratch))]
        with listening(command, port) as server:
            yield server
