//! The settings of `lapio logd`. Each is declared once, and is a flag, a variable and a key of the file.

use super::filter::{Facility, Name};
use super::framing::Framing;
use super::output::Template;
use super::parsers::*;
use super::relay::Target;
use super::sink::Format;
use std::any::TypeId;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use toml::de::DeValue;

/// Receive syslog messages, and write them to files or forward them
///
/// With no socket named, or passed by systemd, it listens on 127.0.0.1:5514, by both TCP and UDP.
/// SIGHUP reopens the files, and reloads the outputs and the certificates. SIGTERM writes and syncs
/// all that was received, and exits.
#[derive(clap::Args, Clone, Debug)]
pub struct Args {
    // `LAPIO_CONFIG` may be meant for a `lapio serve` in the same environment.
    /// Read the settings from a TOML file, which may have several outputs
    #[arg(long, short, env = "LAPIO_LOGD_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,

    /// Check the settings and the certificates, and exit
    #[arg(long)]
    pub(super) check: bool,

    #[command(flatten)]
    pub(super) server: ServerArgs,

    #[command(flatten)]
    pub(super) output: OutputArgs,
}

/// A setting that may be given once, or one that may be repeated.
trait Setting<T> {
    fn add(&mut self, value: T) -> Result<(), String>;
    fn inherit(&mut self, outer: &Self);
}

impl<T: Clone> Setting<T> for Option<T> {
    fn add(&mut self, value: T) -> Result<(), String> {
        self.replace(value).map_or(Ok(()), |_| Err("it takes one value".into()))
    }

    fn inherit(&mut self, outer: &Self) {
        *self = self.take().or_else(|| outer.clone());
    }
}

impl<T: Clone> Setting<T> for Vec<T> {
    fn add(&mut self, value: T) -> Result<(), String> {
        self.push(value);
        Ok(())
    }

    fn inherit(&mut self, outer: &Self) {
        if self.is_empty() {
            self.clone_from(outer);
        }
    }
}

fn fill<T: 'static, E: ToString>(
    setting: &mut impl Setting<T>,
    value: &DeValue<'_>,
    parse: &impl Fn(&str) -> Result<T, E>,
) -> Result<(), String> {
    let [is_switch, is_path] =
        [TypeId::of::<bool>(), TypeId::of::<PathBuf>()].map(|id| id == TypeId::of::<T>());
    let text = match value {
        DeValue::Array(all) => {
            return all.iter().try_for_each(|one| fill(setting, one.get_ref(), parse));
        }
        DeValue::Boolean(on) if is_switch => on.to_string(),
        _ if is_switch => return Err("expected true or false".into()),
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) if !is_path => number.to_string(),
        DeValue::Float(number) if !is_path => number.to_string(),
        _ => return Err(format!("expected text in quotes, not a TOML {}", value.type_str())),
    };
    setting.add(parse(&text).map_err(|error| error.to_string())?)
}

macro_rules! settings {
    ($(#[$about:meta])* $name:ident { $($(#[$flag:meta])* $field:ident: $shape:ident<$type:ty> = $parse:expr,)* }) => {
        $(#[$about])*
        #[derive(clap::Args, Clone, Debug, Default, PartialEq)]
        #[command(about = None, long_about = None)]
        pub struct $name {
            $($(#[$flag])* #[arg(long, value_parser = $parse)] pub $field: $shape<$type>,)*
        }

        impl $name {
            /// The keys, with `_` for `-`.
            pub const KEYS: &[&str] = &[$(stringify!($field)),*];

            /// `None` if there is no such key.
            pub fn set(&mut self, key: &str, value: &DeValue<'_>) -> Option<Result<(), String>> {
                $(if key == stringify!($field).replace('_', "-") {
                    return Some(fill(&mut self.$field, value, &$parse));
                })*
                None
            }

            /// Takes from `outer` what it does not say itself.
            pub fn inherit(&mut self, outer: &Self) {
                $(self.$field.inherit(&outer.$field);)*
            }
        }
    };
}

settings! {
    /// What holds until a restart, but for the certificates.
    ServerArgs {
        /// Listen by TCP on HOST:PORT, on :PORT of every interface, or on PORT of 127.0.0.1 (repeatable)
        #[arg(env = "LAPIO_TCP", value_name = "ADDR", value_delimiter = ',', help_heading = "Listening")]
        tcp: Vec<SocketAddr> = address,

        /// Listen by UDP, likewise
        #[arg(env = "LAPIO_UDP", value_name = "ADDR", value_delimiter = ',', help_heading = "Listening")]
        udp: Vec<SocketAddr> = address,

        // Not called `--listen`, whose variable a `lapio serve` in the same environment may have set.
        /// Listen by both TCP and UDP
        #[arg(short = 'l', alias = "listen", env = "LAPIO_TCP_UDP", value_name = "ADDR")]
        #[arg(value_delimiter = ',', help_heading = "Listening")]
        tcp_udp: Vec<SocketAddr> = address,

        /// Listen on a Unix datagram socket, such as /dev/log (repeatable)
        #[arg(env = "LAPIO_UNIX", value_name = "PATH", help_heading = "Listening")]
        unix: Vec<PathBuf> = path,

        /// Listen for syslog over TLS, usually on port 6514
        #[arg(env = "LAPIO_TLS", value_name = "ADDR", value_delimiter = ',', help_heading = "Listening")]
        tls: Vec<SocketAddr> = address,

        /// Listen for RELP, which acknowledges each message once it is on the disk
        #[arg(env = "LAPIO_RELP", value_name = "ADDR", value_delimiter = ',', help_heading = "Listening")]
        relp: Vec<SocketAddr> = address,

        /// Listen for RELP over TLS
        #[arg(env = "LAPIO_RELP_TLS", value_name = "ADDR", value_delimiter = ',', help_heading = "Listening")]
        relp_tls: Vec<SocketAddr> = address,

        /// The server's certificate, followed by its chain
        #[arg(env = "LAPIO_TLS_CERT", value_name = "PEM", help_heading = "TLS")]
        // A key may be pasted in place of a name, and neither the help nor a usage error may show it.
        #[arg(hide_env_values = true, allow_hyphen_values = true)]
        tls_cert: Option<PathBuf> = path,

        /// The certificate's private key
        #[arg(env = "LAPIO_TLS_KEY", value_name = "PEM", help_heading = "TLS")]
        #[arg(hide_env_values = true, allow_hyphen_values = true)]
        tls_key: Option<PathBuf> = path,

        /// Admit only senders with a certificate from these authorities, and record its name
        #[arg(env = "LAPIO_TLS_CLIENT_CA", value_name = "PEM", help_heading = "TLS")]
        tls_client_ca: Option<PathBuf> = path,

        /// Cut and mark messages longer than this [default: 1M]
        #[arg(env = "LAPIO_MAX_FRAME", value_name = "BYTES", help_heading = "Limits")]
        max_frame: Option<usize> = frame_size,

        /// Turn further TCP senders away [default: as many as there are descriptors for]
        #[arg(env = "LAPIO_MAX_CONNECTIONS", value_name = "N", help_heading = "Limits")]
        max_connections: Option<usize> = count::<{ u32::MAX as usize }>,

        /// How messages are told apart on TCP and TLS: auto, octet, lf or nul [default: auto]
        #[arg(env = "LAPIO_FRAMING", value_name = "FRAMING")]
        framing: Option<Framing> = choice::<Framing>,

        /// Answer /health and /metrics on this address
        #[arg(env = "LAPIO_ADMIN_LISTEN", value_name = "ADDR")]
        admin_listen: Option<SocketAddr> = address,

        /// How many event loops read connections [default: 1]
        #[arg(env = "LAPIO_THREADS", value_name = "N")]
        threads: Option<usize> = count::<1024>,

        /// One that `lapio doctor` lists [default: auto]
        #[arg(env = "LAPIO_BACKEND", value_name = "NAME")]
        backend: Option<BackendChoice> = backend,
    }
}

settings! {
    /// What each output may say for itself.
    OutputArgs {
        /// The file to append to; - is standard output [default: -]
        #[arg(short, env = "LAPIO_OUTPUT", value_name = "PATH", help_heading = "Output")]
        output: Option<PathBuf> = path,

        /// Sort records into files, as in logs/{host}/{day}.jsonl. The other fields are {app},
        /// {facility}, {severity}, {peer} and {peer_name}
        #[arg(env = "LAPIO_OUTPUT_TEMPLATE", value_name = "PATH", conflicts_with = "output", help_heading = "Output")]
        output_template: Option<Template> = str::parse::<Template>,

        /// json, or text for the classic line [default: json]
        #[arg(env = "LAPIO_FORMAT", value_name = "NAME", help_heading = "Output")]
        format: Option<Format> = choice::<Format>,

        /// Start a new file before one passes this size, such as 100M
        #[arg(env = "LAPIO_ROTATE_SIZE", value_name = "SIZE", help_heading = "Output")]
        rotate_size: Option<u64> = file_size,

        /// Start a new file this often, such as 1h or 1d
        #[arg(env = "LAPIO_ROTATE_EVERY", value_name = "TIME", help_heading = "Output")]
        rotate_every: Option<Duration> = period,

        /// Compress rotated files, and with {day} those of earlier days, with zstd
        #[arg(env = "LAPIO_ROTATE_COMPRESS", alias = "compress", help_heading = "Output")]
        #[arg(num_args = 0, default_missing_value = "true")]
        rotate_compress: Option<bool> = switch,

        /// Keep this many rotated files of each name, and with {day} this many earlier days
        #[arg(env = "LAPIO_KEEP", value_name = "N", help_heading = "Output")]
        keep: Option<usize> = count::<10_000>,

        /// Sync what is written within this time; 0 is at once, off is at exit [default: 1s]
        #[arg(env = "LAPIO_SYNC_INTERVAL", value_name = "TIME", help_heading = "Output")]
        sync_interval: Option<Duration> = interval,

        /// Leave out messages that are less severe than this, such as warning [default: debug]
        #[arg(env = "LAPIO_SEVERITY", value_name = "NAME", help_heading = "Filter")]
        severity: Option<u8> = severity,

        /// Take only these facilities, or with ! all but these
        #[arg(env = "LAPIO_FACILITY", value_name = "NAME", value_delimiter = ',', help_heading = "Filter")]
        facility: Vec<Facility> = str::parse::<Facility>,

        /// Take only these hosts, as in web*, or with ! all but these
        #[arg(env = "LAPIO_LOGD_HOST", value_name = "GLOB", value_delimiter = ',', help_heading = "Filter")]
        host: Vec<Name> = str::parse::<Name>,

        /// Take only these apps, likewise
        #[arg(env = "LAPIO_LOGD_APP", value_name = "GLOB", value_delimiter = ',', help_heading = "Filter")]
        app: Vec<Name> = str::parse::<Name>,

        /// Pass messages on to relp://HOST:PORT, or by relp-tls, tls or tcp
        #[arg(env = "LAPIO_FORWARD", value_name = "URL", help_heading = "Forwarding")]
        forward: Option<Target> = str::parse::<Target>,

        /// The folder in which they wait until the next server has them
        #[arg(env = "LAPIO_QUEUE", value_name = "DIR", help_heading = "Forwarding")]
        queue: Option<PathBuf> = path,

        /// Past this, senders wait and datagrams are dropped [default: 1G]
        #[arg(env = "LAPIO_QUEUE_SIZE", value_name = "SIZE", help_heading = "Forwarding")]
        queue_size: Option<u64> = queue_size,

        /// The authorities that vouch for the next server [default: the system's]
        #[arg(env = "LAPIO_FORWARD_CA", value_name = "PEM", help_heading = "Forwarding")]
        forward_ca: Option<PathBuf> = path,

        /// The certificate to show it
        #[arg(env = "LAPIO_FORWARD_CERT", value_name = "PEM", help_heading = "Forwarding")]
        #[arg(hide_env_values = true, allow_hyphen_values = true)]
        forward_cert: Option<PathBuf> = path,

        /// That certificate's private key
        #[arg(env = "LAPIO_FORWARD_KEY", value_name = "PEM", help_heading = "Forwarding")]
        #[arg(hide_env_values = true, allow_hyphen_values = true)]
        forward_key: Option<PathBuf> = path,

        /// Send records for further names to _overflow.jsonl; with {day}, this is for each day [default: 100000]
        #[arg(env = "LAPIO_MAX_FILES", value_name = "N", help_heading = "Limits")]
        max_files: Option<usize> = count::<1_000_000>,

        /// Keep at most this many of a template's files open [default: 2048]
        #[arg(env = "LAPIO_MAX_OPEN_FILES", value_name = "N", help_heading = "Limits")]
        max_open_files: Option<usize> = count::<{ u32::MAX as usize }>,
    }
}
