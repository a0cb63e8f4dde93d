"""What a server is asked besides plain files: revalidations, passwords, listings and the like. CPU per request."""

import base64
import contextlib
import hashlib
import http.client
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ..loads import sliced
from ..model import CPU, Comparison, Goal, Resident, Section, Turn
from ..processes import ON_SERVER_CORE, PATIENCE_SECONDS, Server, free_port, listening, program
from ..servers import RIVALS, Conditions, serving
from ..workspace import Workspace

SITES = 1000
# What Chromium sends for an image.
BROWSER = [
    "Connection: keep-alive",
    'sec-ch-ua-platform: "Linux"',
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile: ?0",
    "Accept: image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8",
    "Sec-Fetch-Site: same-origin",
    "Sec-Fetch-Mode: no-cors",
    "Sec-Fetch-Dest: image",
    "Referer: http://localhost/articles/2027/a-page-with-pictures.html",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-US,en;q=0.9",
    "Cookie: _ga=GA1.1.1234567890.1700000000; session=" + "0123456789abcdef" * 8,
]
LOGIN = f"Authorization: Basic {base64.b64encode(b'ann:secret').decode()}"

# Each is more of a server's own configuration, in which ROOT and SCRATCH stand for folders.
# lighttpd gives a file no validators unless it knows its type.
VALIDATORS = dict.fromkeys(RIVALS, "") | {"lighttpd": 'mimetype.assign = (".bin" => "application/octet-stream")'}
PASSWORD = {
    "lapio": 'htpasswd = "SCRATCH/users"',
    "nginx": "auth_basic all; auth_basic_user_file SCRATCH/users;",
    "lighttpd": """server.modules += ("mod_auth", "mod_authn_file")
        auth.backend = "htpasswd"
        auth.backend.htpasswd.userfile = "SCRATCH/users"
        auth.cache = ("max-age" => "600")
        auth.require = ("" => ("method" => "basic", "realm" => "all", "require" => "valid-user"))""",
}
RATE_LIMIT = {
    "lapio": 'rate-limit = "1000000/s"\nrate-burst = 1000000',
    "nginx": "limit_req_zone $binary_remote_addr zone=all:1m rate=1000000r/s; limit_req zone=all burst=1000000 nodelay;",
}
JSON_LOG = {
    "lapio": 'log-format = "json"',
    "nginx": """log_format json escape=json '{"time":"$time_iso8601","peer":"$remote_addr","user":"$remote_user",'
        '"host":"$host","method":"$request_method","target":"$request_uri","referer":"$http_referer",'
        '"user_agent":"$http_user_agent","protocol":"$server_protocol","status":$status,"bytes":$body_bytes_sent,'
        '"duration":$request_time}';
        access_log SCRATCH/access.log json buffer=64k flush=1s;""",
    "h2o": """access-log: {path: SCRATCH/access.log, escape: json, format: '{"time":"%{%FT%T}t.%{msec_frac}t","peer":"%h",\
"user":"%u","host":"%V","method":"%m","target":"%U%q","referer":"%{Referer}i","user_agent":"%{User-Agent}i",\
"protocol":"%H","status":%s,"bytes":%b,"duration":%{duration}x}'}""",
    "lighttpd": r"""accesslog.escaping = "json"
        accesslog.format = "{\"time\":\"%{%FT%T}t.%{msec_frac}t\",\"peer\":\"%h\",\"user\":\"%u\",\"host\":\"%V\","
        + "\"method\":\"%m\",\"target\":\"%U%q\",\"referer\":\"%{Referer}i\",\"user_agent\":\"%{User-Agent}i\","
        + "\"protocol\":\"%H\",\"status\":%s,\"bytes\":%b,\"duration_us\":%D}" """,
}
MANY_SITES = {
    "lapio": "\n".join(f'site."{number}.test".dir = "ROOT"' for number in range(SITES)),
    "nginx": "server_names_hash_max_size 8192; "
    + " ".join(f"server {{ listen 127.0.0.1:PORT; server_name {number}.test; root ROOT; }}" for number in range(SITES)),
    "lighttpd": 'server.modules += ("mod_simple_vhost")\nsimple-vhost.server-root = "SCRATCH"',
}
# h2o shows only names, with no sizes or dates, which is other work.
LISTINGS = {
    "lapio": "list = true",
    "nginx": "autoindex on;",
    "lighttpd": 'server.modules += ("mod_dirlisting")\ndir-listing.activate = "enable"',
}
# lighttpd closes the connection after a long one.
LONG_LISTINGS = {name: LISTINGS[name] for name in ("lapio", "nginx")}


def head(target: str, *headers: str, host: str = "localhost") -> str:
    return "\r\n".join([f"GET {target} HTTP/1.1", f"Host: {host}", *headers, "", ""])


def revalidation(server: Server) -> Sequence[str]:
    with contextlib.closing(http.client.HTTPConnection(server.address, timeout=PATIENCE_SECONDS)) as client:
        client.request("HEAD", "/0.bin")
        given = client.getresponse().headers
    pairs = ("If-None-Match", given["ETag"]), ("If-Modified-Since", given["Last-Modified"])
    return [head("/0.bin", *BROWSER, *(f"{name}: {value}" for name, value in pairs if value))]


@dataclass(frozen=True)
class Asking:
    heads: Sequence[str] | Callable[[Server], Sequence[str]]
    settings: Mapping[str, str] | None = None  # by server, for those that can do the work
    status: int = 200
    files: int = 1
    size: int = 1 << 10
    connections: int = 64


@contextlib.contextmanager
def asked(server: Server, job: Asking) -> Iterator[Turn]:
    with tempfile.NamedTemporaryFile("w", newline="") as heads:
        print(*(job.heads(server) if callable(job.heads) else job.heads), sep="", end="", file=heads, flush=True)
        with sliced("request-load", server, job.connections, job.status, heads.name) as turn:
            yield turn


@contextlib.contextmanager
def under_load(name: str, job: Asking, work: Workspace) -> Iterator[Turn]:
    root = work.numbered(job.files, job.size)
    with tempfile.TemporaryDirectory() as scratch:
        # The cheapest hash that all can read, since nginx works it out for each request.
        Path(scratch, "users").write_text(f"ann:{{SHA}}{base64.b64encode(hashlib.sha1(b'secret').digest()).decode()}\n")
        for number in range(SITES if job.settings is MANY_SITES else 0):
            Path(scratch, f"{number}.test").symlink_to(root)
        more = job.settings[name].replace("ROOT", str(root)).replace("SCRATCH", scratch) if job.settings else ""
        logs = job.settings is JSON_LOG and name in ("lapio", "lighttpd")
        given = Conditions(root, small_files=job.size <= 8 << 10, access_log=logs, more=more, lapio=work.public_lapio)
        with serving(name, given) as server, asked(server, job) as turn:
            yield turn


def duel(name: str, title: str, job: Asking, target: float = 1.0) -> Comparison:
    contestants = {server: Resident(partial(under_load, server, job)) for server in job.settings or RIVALS}
    return Comparison(f"ask-{name}", title, contestants, ["lapio", "servers", "tools"], [Goal(CPU, target)])


@contextlib.contextmanager
def greeting(name: str, work: Workspace) -> Iterator[Turn]:
    port = free_port()
    with listening([*ON_SERVER_CORE, program(name), f"127.0.0.1:{port}"], port) as server:
        with asked(server, Asking([head("/", *BROWSER)])) as turn:
            yield turn


AS_BROWSER = [head("/0.bin", *BROWSER)]
RANGE = head("/0.bin", "Range: bytes=1048576-1114111")
REQUESTS = Section(
    "requests",
    [CPU],
    [
        duel("browser", "1 KiB, with a browser's headers", Asking(AS_BROWSER)),
        Comparison(
            "ask-hello",
            "Hello, World from a handler, with a browser's headers",
            {"lapio": Resident(partial(greeting, "hello")), "hyper on tokio": Resident(partial(greeting, "hyper-tokio"))},
            ["lapio", "hyper", "tools"],
            [Goal(CPU, 1.0)],
        ),
        duel("304", "A revalidation (304) of 1 KiB", Asking(revalidation, VALIDATORS, 304)),
        duel("304-large", "A revalidation of 10 MiB", Asking(revalidation, VALIDATORS, 304, size=10 << 20)),
        duel("missing", "A 404, for a new name each time", Asking([head("/#########.bin")], status=404), 1.3),
        duel("range", "A range of 64 KiB", Asking([RANGE], status=206, size=10 << 20, connections=16), 1.05),
        duel("password", "1 KiB, behind a password", Asking([head("/0.bin", *BROWSER, LOGIN)], PASSWORD)),
        duel("rate-limit", "1 KiB, under a rate limit", Asking(AS_BROWSER, RATE_LIMIT)),
        duel("json-log", "1 KiB, with a JSON log", Asking(AS_BROWSER, JSON_LOG)),
        duel("sites", "1 KiB of one of 1,000 sites", Asking([head("/0.bin", host=f"{n}.test") for n in range(SITES)], MANY_SITES)),
        duel("list", "A listing of 50 names", Asking([head("/")], LISTINGS, files=50, connections=16)),
        duel("list-large", "A listing of 5,000 names", Asking([head("/")], LONG_LISTINGS, files=5000, size=8 << 10, connections=2)),
    ],
    title="Everyday requests",
    notes="""Each request is made again and again, on HTTP/1.1. A peer that cannot do the work is left out. The password has
        the cheapest hash that all can read, since nginx works it out for each request.""",
)
