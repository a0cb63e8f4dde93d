//! From flags, variables and the configuration file to what the server is to do.
//!
//! All three give text under the names of the flags. That text is laid over each other, from the whole
//! server down to one path, and only then parsed, always as flags. So a flag and its key cannot differ.

mod file;
mod layers;
mod model;
mod table;

use std::io;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use lapio_http::command::Model;

use self::layers::Layers;
use self::table::{Keys, Setting, Table};
use super::args::Flags;

/// The flags and variables that were given. They last as long as the process.
#[derive(Clone)]
pub struct Args {
    given: Table,
    file: Option<PathBuf>,
}

/// What is in force from one reload to the next.
pub struct Settings {
    /// Those for the whole server.
    pub flags: Flags,
    pub model: Model,
}

impl Args {
    /// Reads the file, if there is one. This blocks.
    pub fn load(&self) -> io::Result<Settings> {
        let (keys, mut layers) = (Keys::new(), Layers::default());
        if let Some(path) = &self.file {
            file::read(path, &keys, &mut layers)?;
        }
        layers.add_flags(&self.given, &keys)?;
        if self.file.is_none() {
            layers.serve_current_folder_by_default();
        }
        let flags = keys.parse(&layers.top.table)?;
        let mut model = model::of_server(&flags)?;
        model.sites = layers.sites(&keys)?;
        model.secrets.extend(self.file.clone());
        Ok(Settings { flags, model })
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Table::default();
        for key in Keys::new().all() {
            if matches.value_source(&key.id).is_some_and(|it| it != ValueSource::DefaultValue) {
                let values = match key.is_switch {
                    true => Vec::from_iter(matches.get_flag(&key.id).then(Default::default)),
                    false => {
                        matches.get_raw(&key.id).into_iter().flatten().map(Into::into).collect()
                    }
                };
                given.set(&key.name, Setting { values, origin: format!("--{}", key.name) });
            }
        }
        Ok(Args { given, file: Flags::from_arg_matches(matches)?.config })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Args::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Args for Args {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
