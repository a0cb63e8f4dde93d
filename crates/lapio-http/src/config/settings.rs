//! Every setting. One entry makes its field, its key in the file, its flag, its variable and its help.
//!
//! An entry is `"key VALUE" => field: Type = Form(parser), default "text";`. Without a default it
//! starts as its type's.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use lapio::runtime;

use super::form::{
    Adding, AtLeastOne, ByPath, Commas, Each, Lines, Maybe, Negated, One, Switch, TrueOrFalse,
};
use super::parsers::*;
use super::{AccessLog, AuthService, LogFormat};
use crate::clients::Network;
use crate::conn::upstream::{Address as Backend, Balance};
use crate::handlers::custom_errors::ErrorPage;
use crate::handlers::fixed::Fixed;
use crate::handlers::headers::{CacheControl, HeaderRule, RequestHeader, unframed_name};
use crate::handlers::redirect::Destination;
use crate::handlers::rewrite::Rewrite;

super::declare::settings! {
    // For the whole server.
    server {
        "Server" {
            /// Where to listen: `HOST:PORT`, `PORT` for this machine only, or `:PORT` for every IPv4
            /// address. By default 127.0.0.1:8080
            "listen ADDR" => pub listen: Vec<String> = Commas(address);
            /// Event loops to run. By default one for each core
            "threads N" => pub threads: Option<NonZeroUsize> = Maybe(threads);
            /// The I/O backend, of those that `lapio doctor` lists. By default the best that works
            "backend NAME" => pub backend: Option<runtime::Backend> = Maybe(parsed::<runtime::Backend>);
        }
        "HTTPS" {
            /// Serve HTTPS with this certificate and its chain, and redirect plain HTTP. A client gets the
            /// one with the name that it asks for
            "tls-cert PEM" => pub(super) tls_cert: Vec<PathBuf> = Each(path);
            /// The private key of each certificate, in the same order
            "tls-key PEM" => pub(super) tls_key: Vec<PathBuf> = Each(path);
            /// Get and renew a certificate for each site's name, and keep them in this folder. This accepts
            /// the terms of the authority
            "acme DIR" => pub acme: Option<PathBuf> = Maybe(path);
            /// The directory of the ACME authority. By default Let's Encrypt's
            "acme-server URL" => pub acme_server: Option<String> = Maybe(parsed::<String>);
            /// Where the authority can reach you
            "acme-email ADDRESS" => pub acme_email: Option<String> = Maybe(parsed::<String>);
            /// The authorities that vouch for the ACME server itself. By default the system's
            "acme-ca PEM" => pub acme_ca: Option<PathBuf> = Maybe(path);
            /// Serve HTTP/3 too, on the UDP port of the same number. On, unless `no-http3` is set
            "no-http3" => pub http3: bool = Negated;
        }
        "Clients" {
            /// Believe what this address or range says of its clients
            "trusted-proxy CIDR" => pub trusted_proxy: Vec<Network> = Commas(parsed::<Network>);
            /// The header in which a trusted proxy names its client. By default `X-Forwarded-For`, or none
            /// with the PROXY protocol
            "real-ip-header NAME" => pub real_ip_header: Option<String> = Maybe(checked(real_ip_header));
            /// Trusted proxies start each connection with a PROXY protocol header
            "proxy-protocol" => pub proxy_protocol: bool = Switch;
            /// Connections that one client may have open
            "max-client-connections N" => pub max_client_connections: Option<NonZeroUsize> = Maybe(count::<NonZeroUsize>);
        }
        "Operation" {
            /// Where requests are logged. For the command that is standard output, `-`, by default
            "access-log off|-|PATH" => pub access_log: AccessLog = Maybe(access_log);
            /// The form of a line in the log
            "log-format combined|json" => pub log_format: LogFormat = One(log_format), default "combined";
            /// Answer /health and /metrics on this address
            "admin-listen ADDR" => pub admin_listen: Option<String> = Maybe(address);
            /// How long transfers may go on after SIGTERM or Ctrl-C
            "shutdown-timeout TIME" => pub shutdown_timeout: Duration = One(duration), default "30s";
            /// How long transfers may go on after SIGUSR2 has started a new process of the command
            "upgrade-timeout TIME" => pub upgrade_timeout: Duration = One(duration), default "1h";
        }
        "Limits" {
            /// Memory for compressed copies of files, for all threads together
            "compress-cache-size SIZE" => pub compress_cache_size: usize = One(size), default "64M";
        }
    }

    // The fields of `Limits`, which the layers below this one read.
    limits {
        /// Connections served at once. By default what the descriptor limit allows, up to 100000
        "max-connections N" => connections = One(connections);
        /// Time to send the head of a request. By default 10s
        "head-timeout TIME" => head_timeout = One(timeout);
        /// Time for a TLS, HTTP/2 or QUIC handshake. By default 10s
        "handshake-timeout TIME" => handshake_timeout = One(timeout);
        /// Time that a connection is kept between requests. By default 75s
        "idle-timeout TIME" => idle_timeout = One(timeout);
        /// Time that a client may read nothing of a response. By default 60s
        "send-timeout TIME" => send_timeout = One(timeout);
        /// Time that a client may send nothing of its upload. By default 60s
        "body-timeout TIME" => body_timeout = One(timeout);
        /// Memory for small files, for each thread. By default all share an eighth of the memory
        "cache-size SIZE" => cache_bytes = One(size);
        /// Large files kept open, for each thread. By default 128
        "cache-files N" => cache_files = One(count::<usize>);
        /// Memory for reading ahead of the sockets, for each thread. By default 32M
        "read-ahead SIZE" => read_ahead_bytes = One(size);
    }

    // For the server, a site or a path.
    rule {
        "Site" {
            /// The folder to serve. If it is a symlink, each request sees where it points at that moment
            "dir DIR" => root: PathBuf = Maybe(path);
            /// Serve this one file
            "file FILE" => file: Option<PathBuf> = Maybe(path);
            /// Give every request this answer: `503`, or `200 some text`
            "respond [STATUS] TEXT" => respond: Option<Fixed> = Maybe(fixed);
            /// Answer for another path in place of one that matches: `^/post/(\d+)$ /show?id=$1`
            "rewrite REGEX TARGET" => rewrites: Vec<Rewrite> = Lines(quoting(parsed::<Rewrite>));
            /// List folders that have no index file
            "list" => list: bool = Switch;
            /// Answer with the top index file where a page is not found, for a single-page app
            "spa" => spa: bool = Switch;
            /// Serve about.html at /about
            "clean-urls" => clean_urls: bool = Switch;
            /// The files that stand for their folder, in order of preference
            "index NAME" => index: Vec<String> = Commas(checked(index_name)), default "index.html";
            /// The URL path at which the folder appears
            "base-path PATH" => base_path: String = Maybe(checked(base_key)), default "/";
            /// Add a header, to all responses or to matching files: `/fonts/* X-Robots-Tag: none`
            "header [GLOB] NAME: VALUE" => headers: Vec<HeaderRule> = Adding(parsed::<HeaderRule>);
            /// Take this header off every response
            "hide-header NAME" => hidden_headers: Vec<String> = Adding(checked(unframed_name));
            /// The charset of text files. With none, each page says its own
            "charset NAME|none" => charset: Option<String> = Maybe(charset), default "utf-8";
            /// Set Cache-Control for files: `/assets/* max-age=31536000, immutable`
            "cache-control [GLOB] VALUE" => cache_control: Vec<CacheControl> = Adding(parsed::<CacheControl>);
            /// Let pages of this origin read the responses, or `*` for all
            "cors ORIGIN" => cors: Vec<String> = Commas(checked(origin));
            /// Compress text with Brotli, zstd or gzip. A file is compressed once, and kept in memory
            "compress" => compress: bool = Switch;
            /// Serve .br, .zst and .gz files in place of their original. On, unless `no-precompressed` is set
            "no-precompressed" => precompressed: bool = Negated;
            /// Redirect a path and all below it, to `/new` or `302 https://example.com`
            "redirect PREFIX=URL" => redirect: Option<Destination> = ByPath(Maybe(quoting(parsed::<Destination>)));
            /// Show a file for some errors: `403,5xx=sorry.html`
            "error-page STATUS=FILE" => error_pages: Vec<ErrorPage> = Adding(error_page);
        }
        "Security" {
            /// Serve only the users in this htpasswd file
            "htpasswd FILE" => htpasswd: Option<PathBuf> = Maybe(path);
            /// Answer 403 unless the client's certificate is in this file, or from an authority in it
            "tls-client-ca PEM" => tls_client_ca: Option<PathBuf> = Maybe(path);
            /// The name that a browser keeps the password under
            "realm NAME" => realm: String = One(checked(realm)), default "Restricted";
            /// Answer 403 unless the client has this address, or one in this range
            "allow CIDR" => allow: Vec<Network> = AtLeastOne(Commas(parsed::<Network>));
            /// Let a request in only if this service answers 2xx for it
            "forward-auth URL" => forward_auth: Option<AuthService> = Maybe(parsed::<AuthService>);
            /// A header of that answer that the backend gets, such as `Remote-User`, and no client can send
            "forward-auth-header NAME" => forward_auth_headers: Vec<String> = Commas(checked(unframed_name));
            /// Answer 404, unless a backend has named the path in `X-Accel-Redirect`
            "internal" => internal: bool = Switch;
            /// Serve names that start with a dot. `/.well-known/` is always served
            "dotfiles" => dotfiles: bool = Switch;
            /// Follow symlinks that lead out of the folder
            "external-symlinks" => external_symlinks: bool = Switch;
            /// Answer 403 for a path and all below it
            "deny PREFIX" => deny: bool = ByPath(Switch);
            /// Serve plain HTTP too, where there is a certificate
            "allow-http" => allow_http: bool = Switch;
            /// Requests that each client may make in some time, such as 10/s or 300/5m
            "rate-limit N/TIME" => rate_limit: Option<(NonZeroU32, Duration)> = Maybe(rate);
            /// Requests that a client may make at once. By default the count of the rate
            "rate-burst N" => rate_burst: Option<NonZeroU32> = Maybe(count::<NonZeroU32>);
        }
        "Proxy" {
            /// Pass a path and all below it to a backend, such as `http://127.0.0.1:3000` or
            /// `unix:/run/app.sock`. Several take turns
            "proxy PREFIX=URL" => proxy: Vec<Backend> = ByPath(Lines(backend));
            /// Take the prefix off the path, and give it to the backend in `X-Forwarded-Prefix`
            "strip-prefix" => strip_prefix: bool = Switch;
            /// Set a header for the backend: `X-Request-Id: {request-id}`
            "request-header NAME: VALUE" => request_headers: Vec<RequestHeader> = Adding(parsed::<RequestHeader>);
            /// How backends share the requests
            "balance round-robin|least-requests|client" => balance: Balance = One(parsed::<Balance>), default "round-robin";
            /// Ask each backend for this path, and give none of the requests to one that fails twice
            "health-check PATH" => health_check: Option<String> = Maybe(checked(health_target));
            /// Time between two health checks, and for each
            "health-interval TIME" => health_interval: Duration = One(timeout), default "5s";
            /// Run the folder's PHP scripts with php-fpm: `unix:/run/php/php-fpm.sock` or `127.0.0.1:9000`
            "php ADDRESS" => php: Vec<Backend> = Lines(php);
            /// The authorities that vouch for backends with TLS. By default the system's
            "proxy-ca PEM" => proxy_ca: Option<PathBuf> = Maybe(path);
            /// Time to connect to a backend
            "proxy-connect-timeout TIME" => proxy_connect_timeout: Duration = One(timeout), default "5s";
            /// Time that a backend may be silent
            "proxy-timeout TIME" => proxy_timeout: Duration = One(timeout), default "60s";
            /// The largest upload that is passed to a backend. By default any
            "max-body SIZE" => max_body: Option<u64> = Maybe(body_size);
            /// Whether bodies are spooled, so that a slow client holds no backend. With false they stream
            "buffer true|false" => buffer: bool = TrueOrFalse, default "true";
            /// Where bodies are spooled. By default $TMPDIR, or else /var/tmp
            "spool-dir DIR" => spool_dir: Option<PathBuf> = Maybe(path);
            /// The most that is spooled, for all backends together. One body gets an eighth
            "spool-size SIZE" => spool_size: u64 = One(disk_size), default "8G";
        }
    }
}
