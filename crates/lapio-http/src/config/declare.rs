//! What is made of the list of settings: the types that hold them, and the table of their keys.

use super::form::{Given, Mistake, Shape};
use super::{Config, Rule};

/// A setting as the file and the flags name it, for a program that has flags of its own.
#[derive(Debug)]
pub struct Key {
    /// The name, and then what to call its value.
    pub(super) usage: &'static str,
    pub(super) help: &'static str,
    pub(super) heading: &'static str,
    pub(super) default: &'static [&'static str],
    pub(super) shape: Shape,
    pub(super) target: Target,
}

/// Where a setting may stand, and how it is put there.
#[derive(Debug)]
pub enum Target {
    Server(fn(&mut Config, &Given) -> Result<(), Mistake>),
    Rule(fn(&mut Rule, &Given) -> Result<(), Mistake>),
    Sites,
}

impl Key {
    /// Such as `clean-urls`.
    pub fn name(&self) -> &'static str {
        self.usage.split_once(' ').map_or(self.usage, |(name, _)| name)
    }

    /// What to call its value, such as `TIME`. A switch has none.
    pub fn value_name(&self) -> Option<&'static str> {
        self.usage.split_once(' ').map(|(_, value)| value)
    }

    /// Whether it takes several values.
    pub fn is_repeatable(&self) -> bool {
        self.shape != Shape::One
    }

    /// What it does, and its default.
    pub fn help(&self) -> String {
        let default = self.default.first().map(|text| format!(". By default {text}"));
        self.help.trim().to_owned() + &default.unwrap_or_default()
    }

    /// The group in which a list of settings shows it.
    pub fn heading(&self) -> &'static str {
        self.heading
    }
}

macro_rules! settings {
    (
        server { $($server_heading:literal { $(
            $(#[doc = $server_doc:literal])*
            $server_usage:literal => $vis:vis $server:ident: $server_type:ty = $server_form:expr
            $(, default $server_default:literal)?;
        )* })* }
        limits { $(
            $(#[doc = $limit_doc:literal])*
            $limit_usage:literal => $limit:ident = $limit_form:expr;
        )* }
        rule { $($heading:literal { $(
            $(#[doc = $doc:literal])*
            $usage:literal => $field:ident: $type:ty = $form:expr $(, default $default:literal)?;
        )* })* }
    ) => {
        use super::declare::{Key, Target};
        use super::form::{self, Form};

        /// Everything that a server is to do. `lapio serve` fills one from its flags and its file.
        ///
        /// Start from [`Config::new`] or the default, and set fields. Those that [`Rule`] has too hold
        /// for every [site](Self::site) and [path](Self::path) that does not say otherwise.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct Config {
            $($(
                $(#[doc = $server_doc])* $(#[doc = concat!("(", $server_default, ")")])?
                $vis $server: $server_type,
            )*)*
            $($($(#[doc = $doc])* $(#[doc = concat!("(", $default, ")")])? pub $field: $type,)*)*
            /// The certificate for HTTPS. With one, plain HTTP is redirected
            pub tls: Option<super::TlsFiles>,
            /// More certificates. A client gets the one that has the name it asks for
            pub certificates: Vec<super::TlsFiles>,
            /// Files that are never served, besides keys, password files and logs
            pub secrets: Vec<PathBuf>,
            /// Deadlines and sizes
            pub limits: crate::limits::Limits,
            /// How [`run`](crate::run) sets up its loops
            pub runtime: lapio::runtime::Builder,
            /// The paths of every site.
            pub(super) common: super::Site,
            pub(super) sites: std::collections::BTreeMap<Vec<super::Host>, super::Site>,
        }

        /// What a site or a path says for itself. It inherits the rest, whenever that was set.
        ///
        /// `root`, `proxy`, `file`, `respond`, `redirect` and `deny` say where responses come from, so each
        /// sets aside those that are inherited. A list of headers or error pages adds to the inherited one,
        /// unless it is empty.
        #[derive(Clone, Debug, Default)]
        pub struct Rule {
            $($(pub(super) $field: Option<$type>,)*)*
        }

        /// What holds at one path, with all that it inherits.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(pub $field: $type,)*)*
        }

        impl Default for Config {
            fn default() -> Self {
                Config {
                    $($($server: form::initial($server_form, &[$($server_default)?]),)*)*
                    $($($field: form::initial($form, &[$($default)?]),)*)*
                    tls: None,
                    certificates: Vec::new(),
                    secrets: Vec::new(),
                    limits: Default::default(),
                    runtime: Default::default(),
                    common: Default::default(),
                    sites: Default::default(),
                }
            }
        }

        impl Config {
            pub(super) fn top(&self) -> Settings {
                Settings { $($($field: self.$field.clone(),)*)* }
            }

            pub(super) fn set_top(&mut self, top: Settings) {
                $($(self.$field = top.$field;)*)*
            }
        }

        impl Rule {
            $($(
                $(#[doc = $doc])*
                pub fn $field(&mut self, value: impl Into<$type>) -> &mut Self {
                    self.$field = Some(value.into());
                    self
                }
            )*)*

            pub(super) fn lay_over(&self, settings: &mut Settings) {
                if self.has_source() {
                    settings.forget_source();
                }
                $($(if let Some(own) = &self.$field {
                    $form.inherit(own, &mut settings.$field);
                })*)*
            }
        }

        pub(super) const KEYS: &[Key] = &[
            super::read::SITE,
            $($(Key {
                usage: $usage,
                help: concat!($($doc),*),
                heading: $heading,
                default: &[$($default)?],
                shape: form::shape::<$type, _>(|| $form),
                target: Target::Rule(|rule, given| $form.read(given).map(|it| rule.$field = Some(it))),
            },)*)*
            $($(Key {
                usage: $server_usage,
                help: concat!($($server_doc),*),
                heading: $server_heading,
                default: &[$($server_default)?],
                shape: form::shape::<$server_type, _>(|| $server_form),
                target: Target::Server(|config, given| $server_form.read(given).map(|it| config.$server = it)),
            },)*)*
            $(Key {
                usage: $limit_usage,
                help: concat!($($limit_doc),*),
                heading: "Limits",
                default: &[],
                shape: form::Shape::One,
                target: Target::Server(|config, given| $limit_form.read(given).map(|it| config.limits.$limit = it)),
            },)*
        ];
    };
}

pub(super) use settings;
