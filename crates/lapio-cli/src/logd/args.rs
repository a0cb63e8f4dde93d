//! The flags of `lapio logd`.

use super::framing::Framing;
use super::input::Protocol;
use super::output::{Destination, Rotation, Template};
use super::syslog::SEVERITIES;
use crate::activation::Inherited;
use crate::values;
use jiff::SignedDuration;
use jiff::tz::TimeZone;
use lapio::reactor::Mechanism;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_ADDR: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 5514);

/// Receive syslog messages, and write them as JSON Lines
///
/// With no socket named, or passed by systemd, it listens on 127.0.0.1:5514, by both TCP and UDP.
/// SIGHUP reopens the output and reloads the certificates. SIGTERM writes and syncs all that was
/// received, and exits.
#[derive(clap::Args, Debug)]
pub struct Args {
    /// Listen by TCP on HOST:PORT, on :PORT of every interface, or on PORT of 127.0.0.1 (repeatable)
    #[arg(long, env = "LAPIO_TCP", value_name = "ADDR", help_heading = "Listening")]
    #[arg(value_delimiter = ',', value_parser = address)]
    tcp: Vec<SocketAddr>,

    /// Listen by UDP, likewise
    #[arg(long, env = "LAPIO_UDP", value_name = "ADDR", help_heading = "Listening")]
    #[arg(value_delimiter = ',', value_parser = address)]
    udp: Vec<SocketAddr>,

    // Not called `--listen`, whose variable a `lapio serve` in the same environment may have set.
    /// Listen by both TCP and UDP
    #[arg(long, short = 'l', alias = "listen", env = "LAPIO_TCP_UDP", value_name = "ADDR")]
    #[arg(value_delimiter = ',', value_parser = address, help_heading = "Listening")]
    tcp_udp: Vec<SocketAddr>,

    /// Listen on a Unix datagram socket, such as /dev/log (repeatable)
    #[arg(long, env = "LAPIO_UNIX", value_name = "PATH", help_heading = "Listening")]
    pub(super) unix: Vec<PathBuf>,

    /// Listen for syslog over TLS, usually on port 6514
    #[arg(long, env = "LAPIO_TLS", value_name = "ADDR", help_heading = "Listening")]
    #[arg(value_delimiter = ',', value_parser = address, requires_all = ["tls_cert", "tls_key"])]
    tls: Vec<SocketAddr>,

    /// Listen for RELP, which acknowledges each message once it is on the disk
    #[arg(long, env = "LAPIO_RELP", value_name = "ADDR", help_heading = "Listening")]
    #[arg(value_delimiter = ',', value_parser = address)]
    relp: Vec<SocketAddr>,

    /// Listen for RELP over TLS
    #[arg(long, env = "LAPIO_RELP_TLS", value_name = "ADDR", help_heading = "Listening")]
    #[arg(value_delimiter = ',', value_parser = address, requires_all = ["tls_cert", "tls_key"])]
    relp_tls: Vec<SocketAddr>,

    /// The server's certificate, followed by its chain
    #[arg(long, env = "LAPIO_TLS_CERT", value_name = "PEM", help_heading = "TLS")]
    // A key may be pasted in place of a name, and neither the help nor a usage error may show it.
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub(super) tls_cert: Option<PathBuf>,

    /// The certificate's private key
    #[arg(long, env = "LAPIO_TLS_KEY", value_name = "PEM", help_heading = "TLS")]
    #[arg(hide_env_values = true, allow_hyphen_values = true)]
    pub(super) tls_key: Option<PathBuf>,

    /// Admit only senders with a certificate from these authorities, and record its name
    #[arg(long, env = "LAPIO_TLS_CLIENT_CA", value_name = "PEM", help_heading = "TLS")]
    #[arg(requires_all = ["tls_cert", "tls_key"])]
    pub(super) tls_client_ca: Option<PathBuf>,

    /// The file to append to; - is standard output
    #[arg(long, short, env = "LAPIO_OUTPUT", value_name = "PATH", default_value = "-")]
    #[arg(help_heading = "Output")]
    output: PathBuf,

    /// Sort records into files, as in logs/{host}/{day}.jsonl. The other fields are {app},
    /// {facility}, {severity}, {peer} and {peer_name}
    #[arg(long, env = "LAPIO_OUTPUT_TEMPLATE", value_name = "PATH", conflicts_with = "output")]
    #[arg(help_heading = "Output")]
    pub(super) output_template: Option<Template>,

    /// Leave out messages that are less severe than this, such as warning
    #[arg(long, env = "LAPIO_SEVERITY", value_name = "NAME", default_value = "debug")]
    #[arg(value_parser = severity, help_heading = "Output")]
    pub(super) severity: u8,

    /// Start a new file before one passes this size, such as 100M
    #[arg(long, env = "LAPIO_ROTATE_SIZE", value_name = "SIZE", requires = "keep")]
    #[arg(value_parser = file_size, help_heading = "Output")]
    rotate_size: Option<u64>,

    /// Start a new file this often, such as 1h or 1d
    #[arg(long, env = "LAPIO_ROTATE_EVERY", value_name = "TIME", requires = "keep")]
    #[arg(value_parser = period, help_heading = "Output")]
    rotate_every: Option<Duration>,

    /// Keep this many rotated files of each name, and with {day} this many earlier days
    #[arg(long, env = "LAPIO_KEEP", value_name = "N", help_heading = "Output")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    keep: Option<u16>,

    /// Sync what is written within this time, such as 200ms or 5s; 0 is at once, off is at exit
    #[arg(long, env = "LAPIO_SYNC_INTERVAL", value_name = "TIME", default_value = "1s")]
    #[arg(value_parser = interval, help_heading = "Output")]
    pub(super) sync_interval: Duration,

    /// Cut and mark messages longer than this
    #[arg(long, env = "LAPIO_MAX_FRAME", value_name = "BYTES", default_value = "1M")]
    #[arg(value_parser = frame_size, help_heading = "Limits")]
    pub(super) max_frame: usize,

    /// Turn further TCP senders away [default: as many as there are descriptors for]
    #[arg(long, env = "LAPIO_MAX_CONNECTIONS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    pub(super) max_connections: Option<u32>,

    /// Send records for further names to _overflow.jsonl; with {day}, this is for each day
    #[arg(long, env = "LAPIO_MAX_FILES", value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000), help_heading = "Limits")]
    max_files: u32,

    /// Keep at most this many of a template's files open
    #[arg(long, env = "LAPIO_MAX_OPEN_FILES", value_name = "N", default_value_t = 2048)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..), help_heading = "Limits")]
    max_open_files: u32,

    /// How messages are told apart on TCP and TLS
    #[arg(long, env = "LAPIO_FRAMING", default_value = "auto", ignore_case = true)]
    pub(super) framing: Framing,

    /// Answer /health and /metrics on this address
    #[arg(long, env = "LAPIO_ADMIN_LISTEN", value_name = "ADDR", value_parser = address)]
    admin_listen: Option<SocketAddr>,

    /// The system call to wait with, such as epoll, poll or select
    #[arg(long, env = "LAPIO_BACKEND", value_name = "NAME", default_value = "auto")]
    #[arg(value_parser = mechanism)]
    pub(super) backend: Mechanism,
}

impl Args {
    /// The TCP ports with what is spoken on each, and the UDP ports.
    pub(super) fn addresses(
        &self,
        inherited: &Inherited,
    ) -> (Vec<(Protocol, SocketAddr)>, Vec<SocketAddr>) {
        let named = [&self.tcp, &self.udp, &self.tcp_udp, &self.tls, &self.relp, &self.relp_tls];
        let has_none = named.iter().all(|list| list.is_empty())
            && self.unix.is_empty()
            && inherited.is_empty();
        let both = if has_none { &[DEFAULT_ADDR] } else { &self.tcp_udp[..] };
        let streams = [
            (Protocol::Tcp, &self.tcp[..]),
            (Protocol::Tcp, both),
            (Protocol::Tls, &self.tls),
            (Protocol::Relp, &self.relp),
            (Protocol::RelpTls, &self.relp_tls),
            (Protocol::Admin, self.admin_listen.as_slice()),
        ];
        let streams = streams.iter().flat_map(|&(kind, list)| list.iter().map(move |&a| (kind, a)));
        (streams.collect(), [&self.udp[..], both].concat())
    }

    pub(super) fn uses_tls(&self) -> bool {
        !self.tls.is_empty() || !self.relp_tls.is_empty()
    }

    pub(super) fn uses_relp(&self) -> bool {
        !self.relp.is_empty() || !self.relp_tls.is_empty()
    }

    /// How many files the output may have open. Most `descriptors` are left for connections.
    pub(super) fn open_files(&self, descriptors: usize) -> usize {
        let most = self.max_open_files.min(self.max_files + 1) as usize;
        if self.output_template.is_some() { most.min(descriptors / 4).max(1) } else { 1 }
    }

    pub(super) fn destination(&self, max_open: usize) -> Destination {
        if let Some(template) = self.output_template.clone() {
            return Destination::Template {
                template,
                max_files: self.max_files as usize,
                max_open,
            };
        }
        if self.output.to_str().is_some_and(|path| path.parse::<Template>().is_ok()) {
            tracing::warn!(
                "--output is one file, whatever its name (--output-template has fields)"
            );
        }
        if self.output == *"-" {
            Destination::Stdout
        } else {
            Destination::File(self.output.clone())
        }
    }

    pub(super) fn rotation(&self, zone: &TimeZone) -> io::Result<Rotation> {
        let (size, every, keep) = (self.rotate_size, self.rotate_every, self.keep.map(usize::from));
        let rotation = Rotation { size, every, keep, zone: zone.clone() };
        let has_days = self.output_template.as_ref().is_some_and(Template::has_day);
        if keep.is_some() && !rotation.is_wanted() && !has_days {
            let message = "--keep needs --rotate-size, --rotate-every or a template with {day}";
            return Err(io::Error::other(message));
        }
        Ok(rotation)
    }

    /// For the threads that need more than a Reactor. They wait with the same system call, but
    /// for Windows, whose only backend is IOCP.
    pub(super) fn runtime(&self) -> lapio::runtime::Builder {
        let backend = self.backend.to_string().parse().unwrap_or(lapio::runtime::Backend::ALL[0]);
        lapio::runtime::Builder::new().backend(backend)
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let hint = "try 127.0.0.1:5514, or :5514 for every interface";
    let text = values::address(text).map_err(|_| format!("it needs a port ({hint})"))?;
    let found = text.to_socket_addrs().map_err(|error| format!("{error} ({hint})"))?;
    // Senders that are told `localhost` mostly use IPv4.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("it has no address ({hint})"))
}

fn frame_size(text: &str) -> Result<usize, &'static str> {
    let size = values::size(text).ok().filter(|size| (480..=1 << 20).contains(size));
    size.ok_or("expected a size from 480 to 1M, such as 64K")
}

fn file_size(text: &str) -> Result<u64, &'static str> {
    // Far more likely than a file of 100 bytes is a forgotten unit.
    let size = values::size(text).ok().filter(|&size| size >= 1024);
    size.map(|size| size as u64).ok_or("expected a size of at least 1K, such as 100M")
}

fn period(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let named =
        [("hourly", "1h"), ("daily", "1d"), ("weekly", "7d")].into_iter().find(|n| n.0 == text);
    let time = values::duration(named.map_or(&text, |(_, time)| time)).ok();
    let has_unit = text.ends_with(|last: char| last.is_ascii_alphabetic());
    time.filter(|time| has_unit && time.as_secs() > 0 && time.subsec_nanos() == 0)
        .ok_or("expected a time in whole seconds, such as 15m, 1h or 7d")
}

fn severity(text: &str) -> Result<u8, String> {
    let text = text.trim().to_ascii_lowercase();
    let name = match &*text {
        "emergency" => "emerg",
        "critical" => "crit",
        "error" => "err",
        "warn" => "warning",
        name => name,
    };
    let found =
        (0..).zip(SEVERITIES).find(|&(code, known)| known == name || name.parse() == Ok(code));
    found.map(|(code, _)| code).ok_or_else(|| format!("expected one of {}", SEVERITIES.join(", ")))
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let parsed = if text.eq_ignore_ascii_case("off") {
        Some(Duration::MAX)
    } else if let Ok(seconds) = text.parse() {
        Duration::try_from_secs_f64(seconds).ok()
    } else {
        text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok())
    };
    parsed.ok_or("expected a time such as 200ms or 5s, or off")
}

fn mechanism(name: &str) -> Result<Mechanism, String> {
    if name.is_empty() || name.eq_ignore_ascii_case("auto") {
        return Ok(Mechanism::default());
    }
    name.parse().map_err(|_| {
        let names: Vec<_> = Mechanism::ALL.iter().map(Mechanism::to_string).collect();
        format!("logd runs on a Reactor: set --backend or LAPIO_BACKEND to {}", names.join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::{Args as _, FromArgMatches};

    fn parse(words: &[&str]) -> Args {
        let command = Args::augment_args(clap::Command::new("logd").no_binary_name(true));
        let command = command.mut_args(|arg| arg.env(None));
        Args::from_arg_matches(&command.get_matches_from(words)).unwrap()
    }

    #[test]
    fn default_address_is_used_only_when_none_is_given() {
        let addresses = |words| parse(words).addresses(&Inherited::default());
        let (streams, udp) = addresses(&[]);
        assert!(streams == [(Protocol::Tcp, DEFAULT_ADDR)] && udp == [DEFAULT_ADDR]);
        let (streams, udp) = addresses(&["--udp", "514,:515"]);
        assert!(streams.is_empty());
        assert_eq!(udp, [([127, 0, 0, 1], 514).into(), ([0, 0, 0, 0], 515).into()]);
    }

    #[test]
    fn sizes_periods_and_severities_are_read_as_people_write_them() {
        assert_eq!(["64K", "65536", "64 KiB"].map(frame_size), [Ok(65_536); 3]);
        assert_eq!(["1d", "24h", "Daily"].map(period), [Ok(Duration::from_secs(86_400)); 3]);
        assert!(["warning", "WARN", "4"].iter().all(|text| severity(text) == Ok(4)));
        assert!(frame_size("2M").is_err() && file_size("100").is_err() && severity("8").is_err());
        assert!(["0s", "500ms", "7"].iter().all(|text| period(text).is_err()));
    }

    #[test]
    fn interval_is_read_as_people_write_it() {
        for (text, millis) in [("0", 0), ("2", 2000), ("0.5", 500), ("200ms", 200), ("1 m", 60_000)]
        {
            assert_eq!(interval(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(interval("OFF"), Ok(Duration::MAX));
        assert!(["", "-1", "-1s", "soon", "NaN"].iter().all(|text| interval(text).is_err()));
    }
}
