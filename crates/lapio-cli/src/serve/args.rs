//! The flags of `lapio serve`, and the settings that they stand for.

use std::io;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use lapio_http::{AccessLog, Config, HeaderRule, LogFormat, TlsFiles};

use crate::values::{address, duration, size, timeout};

#[derive(clap::Args)]
pub struct Args {
    /// The folder to serve
    #[arg(env = "LAPIO_DIR", default_value = ".", value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,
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
    site: Site,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    pub operation: Operation,
    #[command(flatten)]
    pub limits: Limits,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Site")]
struct Site {
    /// List folders that have no index file
    #[arg(long, env = "LAPIO_LIST", value_parser = BoolishValueParser::new())]
    list: bool,
    /// Answer with the top index file where a page is not found
    #[arg(long, env = "LAPIO_SPA", value_parser = BoolishValueParser::new())]
    spa: bool,
    /// Serve about.html at /about
    #[arg(long, env = "LAPIO_CLEAN_URLS", value_parser = BoolishValueParser::new())]
    clean_urls: bool,
    /// The file that stands for its folder. Repeatable
    #[arg(
        long,
        env = "LAPIO_INDEX",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "index.html"
    )]
    index: Vec<String>,
    /// The URL path at which the folder appears
    #[arg(long, env = "LAPIO_BASE_PATH", value_name = "PATH", default_value = "/")]
    base_path: String,
    /// Add a header, to all responses or to matching files: '/fonts/* X-Robots-Tag: none'.
    /// Repeatable, or one a line
    #[arg(long, env = "LAPIO_HEADER", value_name = "[GLOB] NAME: VALUE")]
    header: Vec<String>,
    /// The charset of text files, or none to let each page say its own
    #[arg(long, env = "LAPIO_CHARSET", value_name = "NAME|none", default_value = "utf-8")]
    charset: String,
    /// Set Cache-Control: '/assets/* max-age=31536000, immutable'. Repeatable, or one a line
    #[arg(long, env = "LAPIO_CACHE_CONTROL", value_name = "[GLOB] VALUE")]
    cache_control: Vec<String>,
    /// Let pages of this origin read the files, or '*' for all. Repeatable
    #[arg(long, env = "LAPIO_CORS", value_name = "ORIGIN", value_delimiter = ',')]
    cors: Vec<String>,
    /// Do not serve .br, .zst and .gz files in place of their original
    #[arg(long, env = "LAPIO_NO_PRECOMPRESSED", value_parser = BoolishValueParser::new())]
    no_precompressed: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Security")]
struct Security {
    /// Serve HTTPS with this certificate and its chain, and redirect plain HTTP
    #[arg(long, env = "LAPIO_TLS_CERT", value_name = "PEM", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, env = "LAPIO_TLS_KEY", value_name = "PEM", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Serve only the users in this htpasswd file
    #[arg(long, env = "LAPIO_HTPASSWD", value_name = "FILE")]
    htpasswd: Option<PathBuf>,
    /// Serve names that start with a dot
    #[arg(long, env = "LAPIO_DOTFILES", value_parser = BoolishValueParser::new())]
    dotfiles: bool,
    /// Follow symlinks that lead out of the folder
    #[arg(long, env = "LAPIO_EXTERNAL_SYMLINKS", value_parser = BoolishValueParser::new())]
    external_symlinks: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Operation")]
pub struct Operation {
    /// Where to log requests; - is standard output
    #[arg(long, env = "LAPIO_ACCESS_LOG", value_name = "off|-|PATH", default_value = "-")]
    access_log: PathBuf,
    /// The form of a log line
    #[arg(
        long,
        env = "LAPIO_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "combined",
        ignore_case = true
    )]
    log_format: Format,
    /// Answer /health and /metrics on this address
    #[arg(long, env = "LAPIO_ADMIN_LISTEN", value_name = "ADDR", value_parser = address)]
    pub admin_listen: Option<String>,
    /// How long transfers may go on after SIGTERM or Ctrl-C
    #[arg(long, env = "LAPIO_SHUTDOWN_TIMEOUT", value_name = "TIME", default_value = "30s", value_parser = duration)]
    pub shutdown_timeout: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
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
    head_timeout: Option<Duration>,
    /// Time for a TLS or HTTP/2 handshake [default: 10s]
    #[arg(long, env = "LAPIO_HANDSHAKE_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    handshake_timeout: Option<Duration>,
    /// Time that a connection is kept between requests [default: 75s]
    #[arg(long, env = "LAPIO_IDLE_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    idle_timeout: Option<Duration>,
    /// Time that a client may read nothing of a response [default: 60s]
    #[arg(long, env = "LAPIO_SEND_TIMEOUT", value_name = "TIME", value_parser = timeout)]
    send_timeout: Option<Duration>,
    /// Memory for small files, for each thread [default: 64M]
    #[arg(long, env = "LAPIO_CACHE_SIZE", value_name = "SIZE", value_parser = size)]
    cache_size: Option<usize>,
    /// Large files kept open, for each thread [default: 128]
    #[arg(long, env = "LAPIO_CACHE_FILES", value_name = "N")]
    cache_files: Option<usize>,
    /// Memory for reading ahead of the sockets, for each thread [default: 32M]
    #[arg(long, env = "LAPIO_READ_AHEAD", value_name = "SIZE", value_parser = size)]
    read_ahead: Option<usize>,
}

impl Args {
    pub fn config(&self) -> io::Result<Config> {
        let Args { site, security, operation, limits, .. } = self;
        let mut config = Config::new(&self.dir);
        config.list = site.list;
        config.spa = site.spa;
        config.clean_urls = site.clean_urls;
        config.index = site.index.iter().map(|name| name.trim().into()).collect();
        config.base_path = site.base_path.clone();
        config.cors = site.cors.clone();
        config.precompressed = !site.no_precompressed;
        config.headers = rules("--header", &site.header, str::parse)?;
        let charset = site.charset.trim();
        config.charset = (!charset.eq_ignore_ascii_case("none")).then(|| charset.into());
        let cache_control = |rule: &str| HeaderRule::named("Cache-Control", rule);
        config.headers.extend(rules("--cache-control", &site.cache_control, cache_control)?);

        let tls = security.tls_cert.clone().zip(security.tls_key.clone());
        config.tls = tls.map(|(certificate, key)| TlsFiles::new(certificate, key));
        config.htpasswd = security.htpasswd.clone();
        config.dotfiles = security.dotfiles;
        config.external_symlinks = security.external_symlinks;

        config.access_log = match &operation.access_log {
            path if path.as_os_str().eq_ignore_ascii_case("off") => AccessLog::Off,
            path if path.as_os_str() == "-" => AccessLog::Stdout,
            path => AccessLog::File(path.clone()),
        };
        config.log_format = match operation.log_format {
            Format::Combined => LogFormat::Combined,
            Format::Json => LogFormat::Json,
        };

        let set = &mut config.limits;
        set.head_timeout = limits.head_timeout.unwrap_or(set.head_timeout);
        set.handshake_timeout = limits.handshake_timeout.unwrap_or(set.handshake_timeout);
        set.idle_timeout = limits.idle_timeout.unwrap_or(set.idle_timeout);
        set.send_timeout = limits.send_timeout.unwrap_or(set.send_timeout);
        set.cache_bytes = limits.cache_size.unwrap_or(set.cache_bytes);
        set.cache_files = limits.cache_files.unwrap_or(set.cache_files);
        set.read_ahead_bytes = limits.read_ahead.unwrap_or(set.read_ahead_bytes);
        Ok(config)
    }
}

/// A value may hold several rules, one a line, since a variable cannot be repeated.
fn rules(
    flag: &str,
    values: &[String],
    parse: impl Fn(&str) -> io::Result<HeaderRule>,
) -> io::Result<Vec<HeaderRule>> {
    let lines =
        values.iter().flat_map(|value| value.lines()).filter(|line| !line.trim().is_empty());
    let named =
        |line| parse(line).map_err(|error| io::Error::other(format!("{flag} {line:?}: {error}")));
    lines.map(named).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_flag_has_a_variable_of_the_same_name() {
        let command = <super::Args as clap::Args>::augment_args(clap::Command::new("serve"));
        for flag in command.get_arguments() {
            let expected = format!("LAPIO_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(expected.as_ref()));
        }
    }
}
