//! Flags, variables and the file, brought together, checked, and given their defaults.

use super::args::{Args, OutputArgs, ServerArgs};
use super::filter::Filter;
use super::limits::{FILES, OPEN_FILES, QUEUE_BYTES, SYNC_INTERVAL};
use super::output::{Destination, FileSettings, Rotation, Template};
use super::relay::Forwarding;
use super::sink::Format;
use crate::toml_file::TomlFile;
use jiff::tz::TimeZone;
use std::io;
use std::path::{Path, PathBuf};
use toml::de::DeTable;

pub struct Settings {
    pub server: ServerArgs,
    pub outputs: Vec<OutputSettings>,
    pub zone: TimeZone,
}

pub struct OutputSettings {
    pub filter: Filter,
    pub kind: Kind,
}

pub enum Kind {
    Files(FileSettings),
    Relay(Forwarding),
}

impl Kind {
    /// Where it writes, which is what makes it the same output after a reload.
    pub fn name(&self) -> String {
        match self {
            Kind::Files(files) => files.destination.to_string(),
            Kind::Relay(forwarding) => forwarding.queue.display().to_string(),
        }
    }
}

/// One `[output.NAME]`, and where in the file it starts.
type Table = (usize, OutputArgs);

impl Settings {
    /// This blocks.
    pub fn read(args: &Args) -> io::Result<Settings> {
        let (mut server, mut top) = (args.server.clone(), args.output.clone());
        let file = args.config.as_deref().map(TomlFile::read).transpose()?;
        let mut tables = Vec::new();
        if let Some(file) = &file {
            let (its_server, mut its_top);
            (its_server, its_top, tables) = read_file(file)?;
            if top.output.is_some() || top.output_template.is_some() {
                (its_top.output, its_top.output_template) = (None, None);
            }
            server.inherit(&its_server);
            top.inherit(&its_top);
        }
        check_server(&server).map_err(io::Error::other)?;
        let mut settings = Settings { server, outputs: Vec::new(), zone: TimeZone::system() };
        if tables.is_empty() && !has_destination(&top) {
            top.output = Some("-".into());
        }
        if has_destination(&top) {
            settings.add(top.clone(), &OutputArgs::default()).map_err(io::Error::other)?;
        }
        (top.output, top.output_template, top.forward, top.queue) = Default::default();
        for (start, table) in tables {
            let file = file.as_ref().expect("tables come from a file");
            settings.add(table, &top).map_err(|problem| file.mistake(start, problem))?;
        }
        Ok(settings)
    }

    pub fn runtime(&self) -> lapio::runtime::Builder {
        let named = self.server.backend.and_then(|choice| choice.0);
        named.into_iter().fold(lapio::runtime::Builder::new(), |builder, it| builder.backend(it))
    }

    /// Adds what `args` describes: files, a relay, or both.
    fn add(&mut self, mut args: OutputArgs, outer: &OutputArgs) -> Result<(), String> {
        let own = args.clone();
        check_output(&own)?;
        args.inherit(outer);
        let filter = Filter::new(args.severity, &args.facility, &args.host, &args.app);
        let relay = match (args.forward.clone(), args.queue.clone()) {
            (Some(target), Some(queue)) => Some(Kind::Relay(Forwarding {
                target,
                queue,
                queue_size: args.queue_size.unwrap_or(QUEUE_BYTES),
                ca: args.forward_ca.clone(),
                identity: args.forward_cert.clone().zip(args.forward_key.clone()),
            })),
            _ => None,
        };
        for kind in self.files(&args, &own)?.map(Kind::Files).into_iter().chain(relay) {
            let place = |kind: &Kind| std::path::absolute(kind.name()).ok();
            if self.outputs.iter().any(|other| place(&other.kind) == place(&kind)) {
                return Err(format!("two outputs write to {}", kind.name()));
            }
            self.outputs.push(OutputSettings { filter: filter.clone(), kind });
        }
        Ok(())
    }

    fn files(&self, args: &OutputArgs, own: &OutputArgs) -> Result<Option<FileSettings>, String> {
        let destination = match (&args.output, &args.output_template) {
            (_, Some(template)) => Destination::Template(template.clone()),
            (Some(path), _) if path == "-" => Destination::Stdout,
            (Some(path), _) => {
                if path.to_str().is_some_and(|path| path.parse::<Template>().is_ok()) {
                    tracing::warn!(
                        "--output is one file, whatever its name (--output-template has fields)"
                    );
                }
                Destination::File(path.clone())
            }
            (None, None) => return Ok(None),
        };
        // What every output inherits is not meant for one that cannot be rotated.
        let of = if destination == Destination::Stdout { own } else { args };
        let rotation = Rotation {
            size: of.rotate_size,
            every: of.rotate_every,
            keep: of.keep,
            compresses: of.rotate_compress == Some(true),
            zone: self.zone.clone(),
        };
        let ages =
            rotation.is_wanted() || args.output_template.as_ref().is_some_and(Template::has_day);
        let needs = "needs --rotate-size, --rotate-every or a template with {day}";
        if rotation.is_wanted() && rotation.keep.is_none() {
            return Err("rotating needs --keep, the number of older files that stay".into());
        } else if rotation.is_wanted() && destination == Destination::Stdout {
            return Err("cannot rotate standard output (give --output a regular file)".into());
        } else if own.keep.is_some() && !ages {
            return Err(format!("--keep {needs}"));
        } else if own.rotate_compress == Some(true) && !ages {
            return Err(format!("--rotate-compress {needs}"));
        }
        Ok(Some(FileSettings {
            destination,
            format: args.format.unwrap_or(Format::Json),
            rotation,
            sync_interval: args.sync_interval.unwrap_or(SYNC_INTERVAL),
            max_files: args.max_files.unwrap_or(FILES),
            max_open: args.max_open_files.unwrap_or(OPEN_FILES),
        }))
    }
}

fn has_destination(args: &OutputArgs) -> bool {
    args.output.is_some() || args.output_template.is_some() || args.forward.is_some()
}

fn check_server(args: &ServerArgs) -> Result<(), &'static str> {
    let needs_key =
        !args.tls.is_empty() || !args.relp_tls.is_empty() || args.tls_client_ca.is_some();
    match needs_key && (args.tls_cert.is_none() || args.tls_key.is_none()) {
        true => {
            Err("TLS needs the server's certificate and its key: give --tls-cert and --tls-key")
        }
        false => Ok(()),
    }
}

fn check_output(args: &OutputArgs) -> Result<(), &'static str> {
    let has_files = args.output.is_some() || args.output_template.is_some();
    let is_about_files = args.format.is_some()
        || args.keep.is_some()
        || args.rotate_size.is_some()
        || args.rotate_every.is_some();
    let is_encrypted = args.forward.as_ref().is_some_and(|target| target.is_encrypted);
    Err(if !has_destination(args) {
        "an output needs file, template or forward"
    } else if args.output.is_some() && args.output_template.is_some() {
        "file cannot be used with template"
    } else if args.forward.is_some() && args.queue.is_none() {
        "--forward needs --queue, a folder for the messages that the next server has yet to take"
    } else if args.forward.is_none() && (args.queue.is_some() || args.queue_size.is_some()) {
        "a queue is only for --forward"
    } else if !is_encrypted && (args.forward_ca.is_some() || args.forward_cert.is_some()) {
        "nothing would be encrypted: certificates are for --forward tls:// or relp-tls://"
    } else if args.forward_cert.is_some() != args.forward_key.is_some() {
        "--forward-cert and --forward-key go together"
    } else if !has_files && is_about_files {
        "--format, --keep and rotation are for files, and this output only forwards"
    } else {
        return Ok(());
    })
}

fn read_file(file: &TomlFile) -> io::Result<(ServerArgs, OutputArgs, Vec<Table>)> {
    let (mut server, mut tables) = (ServerArgs::default(), Vec::new());
    let (mut top, folder) = (file.table()?.into_inner(), file.folder());
    if let Some(outputs) = top.get("output").and_then(|value| value.get_ref().as_table()) {
        for (name, table) in outputs {
            let (start, problem) =
                (name.span().start, "an output needs a name, as in [output.archive]");
            let table = table.get_ref().as_table().ok_or_else(|| file.mistake(start, problem))?;
            tables.push((start, read_table(file, table, None)?));
        }
        top.remove("output");
    }
    let output = read_table(file, &top, Some(&mut server))?;
    let keys = [&mut server.tls_cert, &mut server.tls_key, &mut server.tls_client_ca];
    start_at(folder, keys.into_iter().flatten().chain(&mut server.unix));
    Ok((server, output, tables))
}

fn read_table(
    file: &TomlFile,
    table: &DeTable<'_>,
    mut server: Option<&mut ServerArgs>,
) -> io::Result<OutputArgs> {
    let mut args = OutputArgs::default();
    for (key, value) in table {
        let (written, value) = (key.get_ref().as_ref(), value.get_ref());
        let name = match written {
            "file" => "output",
            "template" => "output-template",
            "compress" => "rotate-compress",
            "listen" => "tcp-udp",
            name => name,
        };
        let problem = match args.set(name, value).or_else(|| server.as_mut()?.set(name, value)) {
            Some(Ok(())) => continue,
            Some(Err(_)) if name == "output" && value.is_array() => {
                "an output needs a name, as in [output.archive]".into()
            }
            Some(Err(problem)) => format!("{written}: {problem}"),
            None => unknown(written),
        };
        return Err(file.mistake(key.span().start, problem));
    }
    let output = args.output.as_mut().filter(|path| *path != Path::new("-"));
    let paths =
        [&mut args.queue, &mut args.forward_ca, &mut args.forward_cert, &mut args.forward_key];
    let root = args.output_template.as_mut().map(Template::root_mut);
    start_at(file.folder(), paths.into_iter().flatten().chain(output).chain(root));
    Ok(args)
}

fn start_at<'a>(folder: &Path, paths: impl Iterator<Item = &'a mut PathBuf>) {
    paths.for_each(|path| *path = folder.join(&*path));
}

fn unknown(key: &str) -> String {
    let plain = key.trim_start_matches('-').replace('-', "_").to_lowercase();
    let keys = ServerArgs::KEYS.iter().chain(OutputArgs::KEYS).chain(&["file", "template"]);
    let nearest =
        keys.map(|known| (strsim::osa_distance(&plain, known), known.replace('_', "-"))).min();
    match nearest {
        Some((_, known)) if known == key => {
            format!("{key} is for the top of the file, before any table")
        }
        // Short keys that are a letter apart, such as tcp and tls, do other things.
        Some((slips, known)) if slips <= usize::from(key.len() > 3) => {
            format!("unknown key {key:?} (the nearest is {known})")
        }
        _ => format!("unknown key {key:?} (`lapio logd --help` lists them)"),
    }
}
