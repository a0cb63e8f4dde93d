//! The flags of `lapio serve`. Their names are also the keys of its configuration file.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use lapio_http::command::Network;

use crate::values::{address, duration, rate, size, timeout};

#[derive(clap::Args)]
pub struct Flags {
    /// Read settings from this TOML file, whose keys are the names of the flags
    #[arg(long, env = "LAPIO_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the settings and the files that they name, and exit
    #[arg(long, env = "LAPIO_CHECK", value_parser = BoolishValueParser::new())]
    pub check: bool,
    /// Serve DIR for this name, which may be *.example.com. Repeatable
    #[arg(long, env = "LAPIO_SITE", value_name = "HOST=DIR", value_delimiter = '\n')]
    site: Vec<String>,
    /// Where to listen: HOST:PORT, PORT for this machine only, or :PORT for every IPv4 address.
    /// Repeatable [default: 127.0.0.1:8080, or the sockets that systemd passes]
    #[arg(short, long, env = "LAPIO_LISTEN", value_name = "ADDR", value_delimiter = ',', value_parser = address)]
    pub listen: Vec<String>,
    /// Event loops to run [default: one for each core]
    #[arg(long, env = "LAPIO_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// The I/O backend; `lapio doctor` lists them [default: the best that works]
    #[arg(long, env = "LAPIO_BACKEND", value_name = "NAME")]
    pub backend: Option<String>,

    #[command(flatten)]
    pub rule: RuleFlags,
    #[command(flatten)]
    pub tls: Tls,
    #[command(flatten)]
    pub clients: Clients,
    #[command(flatten)]
    pub operation: Operation,
    #[command(flatten)]
    pub limits: Limits,
}

/// Those that the file can also set for one site, or one path.
#[derive(clap::Args)]
pub struct RuleFlags {
    /// The folder to serve, for any name that no site has [default: ., unless there is a site or a file]
    #[arg(env = "LAPIO_DIR", value_hint = clap::ValueHint::DirPath)]
    pub dir: Option<PathBuf>,
    #[command(flatten)]
    pub site: Site,
    #[command(flatten)]
    pub security: Security,
    #[command(flatten)]
    pub proxy: Proxy,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Site")]
pub struct Site {
    /// List folders that have no index file
    #[arg(long, env = "LAPIO_LIST", value_parser = BoolishValueParser::new())]
    pub list: bool,
    /// Answer with the top index file where a page is not found
    #[arg(long, env = "LAPIO_SPA", value_parser = BoolishValueParser::new())]
    pub spa: bool,
    /// Serve about.html at /about
    #[arg(long, env = "LAPIO_CLEAN_URLS", value_parser = BoolishValueParser::new())]
    pub clean_urls: bool,
    /// The file that stands for its folder. Repeatable
    #[arg(
        long,
        env = "LAPIO_INDEX",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "index.html"
    )]
    pub index: Vec<String>,
    /// The URL path at which the folder appears
    #[arg(long, env = "LAPIO_BASE_PATH", value_name = "PATH", default_value = "/")]
    pub base_path: String,
    /// Add a header, to all responses or to matching files: '/fonts/* X-Robots-Tag: none'.
    /// Repeatable, or one a line
    #[arg(long, env = "LAPIO_HEADER", value_name = "[GLOB] NAME: VALUE")]
    pub header: Vec<String>,
    /// The charset of text files, or none to let each page say its own
    #[arg(long, env = "LAPIO_CHARSET", value_name = "NAME|none", default_value = "utf-8")]
    pub charset: String,
    /// Set Cache-Control: '/assets/* max-age=31536000, immutable'. Repeatable, or one a line
    #[arg(long, env = "LAPIO_CACHE_CONTROL", value_name = "[GLOB] VALUE")]
    pub cache_control: Vec<String>,
    /// Let pages of this origin read the files, or '*' for all. Repeatable
    #[arg(long, env = "LAPIO_CORS", value_name = "ORIGIN", value_delimiter = ',')]
    pub cors: Vec<String>,
    /// Compress text with Brotli, zstd or gzip. A file is compressed once, and kept in memory
    #[arg(long, env = "LAPIO_COMPRESS", value_parser = BoolishValueParser::new())]
    pub compress: bool,
    /// Do not serve .br, .zst and .gz files in place of their original
    #[arg(long, env = "LAPIO_NO_PRECOMPRESSED", value_parser = BoolishValueParser::new())]
    pub no_precompressed: bool,
    /// Redirect a path and all below it: /old=/new, or '/blog=302 https://example.com'. Repeatable
    #[arg(long, env = "LAPIO_REDIRECT", value_name = "PREFIX=URL", value_delimiter = '\n')]
    pub redirect: Vec<String>,
    /// Show this file for some errors: 403,5xx=sorry.html. Repeatable
    #[arg(long, env = "LAPIO_ERROR_PAGE", value_name = "STATUS=FILE", value_delimiter = '\n')]
    pub error_page: Vec<String>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Proxy")]
pub struct Proxy {
    /// Pass a path and all below it to a backend: /api=http://127.0.0.1:3000, or /=unix:/run/app.sock.
    /// Repeatable; the backends of one prefix take turns
    #[arg(long, env = "LAPIO_PROXY", value_name = "PREFIX=URL", value_delimiter = '\n')]
    pub proxy: Vec<String>,
    /// The authorities that vouch for https:// backends [default: the system's]
    #[arg(long, env = "LAPIO_PROXY_CA", value_name = "PEM")]
    pub proxy_ca: Option<PathBuf>,
    /// Time to connect to a backend [default: 5s]
    #[arg(long, env = "LAPIO_PROXY_CONNECT_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub proxy_connect_timeout: Option<Duration>,
    /// Time that a backend may be silent [default: 60s]
    #[arg(long, env = "LAPIO_PROXY_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub proxy_timeout: Option<Duration>,
    /// The largest upload that is passed to a backend [default: any, since uploads stream]
    #[arg(long, env = "LAPIO_MAX_BODY", value_name = "SIZE", value_parser = size)]
    pub max_body: Option<usize>,
}

// Given a key in place of its file's name, clap would print it: in the help, or as an unknown flag.
#[derive(clap::Args)]
#[command(next_help_heading = "HTTPS")]
pub struct Tls {
    /// Serve HTTPS with this certificate and its chain, and redirect plain HTTP. Repeatable; a client
    /// gets the one with the name that it asks for
    #[arg(
        long,
        env = "LAPIO_TLS_CERT",
        value_name = "PEM",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub tls_cert: Vec<PathBuf>,
    /// The private key of each certificate, in the same order
    #[arg(
        long,
        env = "LAPIO_TLS_KEY",
        value_name = "PEM",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    pub tls_key: Vec<PathBuf>,
    /// Get and renew a certificate for each site's name, and keep them in DIR. This accepts the terms
    /// of the authority
    #[arg(long, env = "LAPIO_ACME", value_name = "DIR")]
    pub acme: Option<PathBuf>,
    /// The directory of the ACME authority [default: Let's Encrypt's]
    #[arg(long, env = "LAPIO_ACME_SERVER", value_name = "URL")]
    pub acme_server: Option<String>,
    /// Where the authority can reach you
    #[arg(long, env = "LAPIO_ACME_EMAIL", value_name = "ADDRESS")]
    pub acme_email: Option<String>,
    /// The authorities that vouch for --acme-server itself [default: the system's]
    #[arg(long, env = "LAPIO_ACME_CA", value_name = "PEM")]
    pub acme_ca: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Clients")]
pub struct Clients {
    /// Believe what this address or range says of its clients. Repeatable
    #[arg(long, env = "LAPIO_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',')]
    pub trusted_proxy: Vec<Network>,
    /// The header in which a trusted proxy names its client [default: X-Forwarded-For, or none with
    /// --proxy-protocol]
    #[arg(long, env = "LAPIO_REAL_IP_HEADER", value_name = "NAME")]
    pub real_ip_header: Option<String>,
    /// Trusted proxies start each connection with a PROXY protocol header
    #[arg(long, env = "LAPIO_PROXY_PROTOCOL", value_parser = BoolishValueParser::new())]
    pub proxy_protocol: bool,
    /// Connections that one client may have open
    #[arg(long, env = "LAPIO_MAX_CLIENT_CONNECTIONS", value_name = "N")]
    pub max_client_connections: Option<NonZeroUsize>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
pub struct Security {
    /// Serve only the users in this htpasswd file
    #[arg(long, env = "LAPIO_HTPASSWD", value_name = "FILE", hide_env_values = true)]
    pub htpasswd: Option<PathBuf>,
    /// Serve names that start with a dot
    #[arg(long, env = "LAPIO_DOTFILES", value_parser = BoolishValueParser::new())]
    pub dotfiles: bool,
    /// Follow symlinks that lead out of the folder
    #[arg(long, env = "LAPIO_EXTERNAL_SYMLINKS", value_parser = BoolishValueParser::new())]
    pub external_symlinks: bool,
    /// Answer 403 for a path and all below it. Repeatable
    #[arg(long, env = "LAPIO_DENY", value_name = "PREFIX", value_delimiter = '\n')]
    pub deny: Vec<String>,
    /// Serve plain HTTP too, where there is a certificate
    #[arg(long, env = "LAPIO_ALLOW_HTTP", value_parser = BoolishValueParser::new())]
    pub allow_http: bool,
    /// Requests that each client may make: 10/s, or 300/5m
    #[arg(long, env = "LAPIO_RATE_LIMIT", value_name = "N/TIME", value_parser = rate)]
    pub rate_limit: Option<(NonZeroU32, Duration)>,
    /// Requests that a client may make at once [default: the N of --rate-limit]
    #[arg(long, env = "LAPIO_RATE_BURST", value_name = "N")]
    pub rate_burst: Option<NonZeroU32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Operation")]
pub struct Operation {
    /// Where to log requests; - is standard output
    #[arg(long, env = "LAPIO_ACCESS_LOG", value_name = "off|-|PATH", default_value = "-")]
    pub access_log: PathBuf,
    /// The form of a log line
    #[arg(
        long,
        env = "LAPIO_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "combined",
        ignore_case = true
    )]
    pub log_format: Format,
    /// Answer /health and /metrics on this address
    #[arg(long, env = "LAPIO_ADMIN_LISTEN", value_name = "ADDR", value_parser = address)]
    pub admin_listen: Option<String>,
    /// How long transfers may go on after SIGTERM or Ctrl-C
    #[arg(long, env = "LAPIO_SHUTDOWN_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub shutdown_timeout: Duration,
    /// How long transfers may go on after SIGUSR2 has started a new process
    #[arg(long, env = "LAPIO_UPGRADE_TIMEOUT", value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub upgrade_timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Combined,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// Connections served at once [default: what the descriptor limit allows, up to 100000]
    #[arg(long, env = "LAPIO_MAX_CONNECTIONS", value_name = "N")]
    pub max_connections: Option<NonZeroUsize>,
    /// Time to send the head of a request [default: 10s]
    #[arg(long, env = "LAPIO_HEAD_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub head_timeout: Option<Duration>,
    /// Time for a TLS or HTTP/2 handshake [default: 10s]
    #[arg(long, env = "LAPIO_HANDSHAKE_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub handshake_timeout: Option<Duration>,
    /// Time that a connection is kept between requests [default: 75s]
    #[arg(long, env = "LAPIO_IDLE_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub idle_timeout: Option<Duration>,
    /// Time that a client may read nothing of a response [default: 60s]
    #[arg(long, env = "LAPIO_SEND_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub send_timeout: Option<Duration>,
    /// Time that a client may send nothing of its upload [default: 60s]
    #[arg(long, env = "LAPIO_BODY_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    pub body_timeout: Option<Duration>,
    /// Memory for small files, for each thread [default: 64M]
    #[arg(long, env = "LAPIO_CACHE_SIZE", value_name = "SIZE", value_parser = size)]
    pub cache_size: Option<usize>,
    /// Memory for the copies that --compress makes, for all threads together [default: 64M]
    #[arg(long, env = "LAPIO_COMPRESS_CACHE_SIZE", value_name = "SIZE", value_parser = size)]
    pub compress_cache_size: Option<usize>,
    /// Large files kept open, for each thread [default: 128]
    #[arg(long, env = "LAPIO_CACHE_FILES", value_name = "N")]
    pub cache_files: Option<usize>,
    /// Memory for reading ahead of the sockets, for each thread [default: 32M]
    #[arg(long, env = "LAPIO_READ_AHEAD", value_name = "SIZE", value_parser = size)]
    pub read_ahead: Option<usize>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_flag_has_a_variable_of_the_same_name() {
        let command = <super::Flags as clap::Args>::augment_args(clap::Command::new("serve"));
        for flag in command.get_arguments() {
            let expected = format!("LAPIO_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(expected.as_ref()));
        }
    }
}
