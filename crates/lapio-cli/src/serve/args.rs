//! The flags of `lapio serve`. Each setting of a [`Config`] is one, and has a variable.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches, ValueHint, value_parser};
use lapio_http::Config;
use lapio_http::config::Key;

/// Given a secret in place of its file's name, clap would print it: in the help, or as an unknown flag.
const SECRETS: [&str; 3] = ["tls-cert", "tls-key", "htpasswd"];

/// The flags and variables that were given. They last as long as the process.
#[derive(Clone)]
pub struct Args {
    pub file: Option<PathBuf>,
    pub check: bool,
    pub settings: Vec<(&'static Key, Vec<OsString>)>,
}

fn named(name: &'static str) -> Arg {
    Arg::new(name).long(name).env(format!("LAPIO_{}", name.replace('-', "_").to_uppercase()))
}

fn switch(flag: Arg) -> Arg {
    flag.action(ArgAction::SetTrue).value_parser(BoolishValueParser::new())
}

fn flag_for(key: &Key) -> Arg {
    let (flag, help) = (named(key.name()).help_heading(key.heading()), key.help());
    let Some(value_name) = key.value_name() else { return switch(flag.help(help)) };
    let is_secret = SECRETS.contains(&key.name());
    let flag = match key.is_repeatable() {
        true => flag.action(ArgAction::Append).help(help + ". Repeatable"),
        false => flag.help(help),
    };
    let flag = (flag.value_name(value_name).value_parser(value_parser!(OsString)))
        .hide_env_values(is_secret)
        .allow_hyphen_values(is_secret);
    match (key.name(), value_name) {
        ("dir", _) => (flag.long(None).help_heading(None).value_hint(ValueHint::DirPath))
            .help("The folder to serve, for any name that no site has. By default the current one, unless there is a site or a file"),
        ("listen", _) => flag.short('l'),
        (_, "DIR" | "FILE" | "PEM" | "off|-|PATH") => flag.value_hint(ValueHint::AnyPath),
        _ => flag,
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        let file = named("config").value_name("FILE").value_parser(value_parser!(PathBuf));
        command
            .arg(
                file.help(
                    "Read settings from this TOML file, whose keys are the names of the flags",
                ),
            )
            .arg(
                switch(named("check"))
                    .help("Check the settings and the files that they name, and exit"),
            )
            .args(Config::keys().iter().map(flag_for))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Args::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |key: &'static Key| {
            matches.value_source(key.name()).filter(|&it| it != ValueSource::DefaultValue)?;
            let values: Vec<OsString> = match key.value_name() {
                None => vec![matches.get_flag(key.name()).to_string().into()],
                Some(_) => matches.get_raw(key.name())?.map(Into::into).collect(),
            };
            // The runtime reads this variable too, and takes an empty one for none.
            (key.name() != "backend" || values != [""]).then_some((key, values))
        };
        Ok(Args {
            file: matches.get_one("config").cloned(),
            check: matches.get_flag("check"),
            settings: Config::keys().iter().filter_map(values).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Args::from_arg_matches(matches).map(|new| *self = new)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_flag_has_a_variable_of_the_same_name() {
        let command = <super::Args as clap::Args>::augment_args(clap::Command::new("serve"));
        for flag in command.get_arguments() {
            let expected = format!("LAPIO_{}", flag.get_id().as_str().to_uppercase());
            assert_eq!(flag.get_env(), Some(expected.replace('-', "_").as_ref()));
        }
    }
}
