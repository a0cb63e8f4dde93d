//! `lapio serve`: reads the settings, opens the sockets, and says where it is serving.

mod args;
pub mod capacity;
mod control;
mod memory;
mod os;
mod settings;
mod sockets;

use std::io;
use std::path::Path;

use lapio::runtime;
use lapio::server::Server;
use lapio_http::{AccessLog, Config, FileServer};

pub use self::args::Args;
use self::control::{Control, Process};
use self::os::notice;
use self::os::succession::{self, Predecessor};
use self::sockets::{Socket, Sockets};
use crate::activation::Inherited;
use crate::diagnostics::say;

pub fn run(args: Args, inherited: Inherited) -> io::Result<()> {
    crate::os::raise_descriptor_limit();
    let (tcp, udp) = inherited.only_inet()?;
    let activated = Sockets(tcp.into_iter().map(Socket::activated).collect());
    let (mut predecessor, passed) = Predecessor::find()?.unzip();
    let config = settings::load(&args)?;
    let runtime =
        config.backend.into_iter().fold(runtime::Builder::new(), runtime::Builder::backend);
    runtime.init()?;
    let has_http3 = config.has_tls() && config.http3;
    if !has_http3 && !udp.is_empty() {
        tracing::warn!(
            "a UDP socket from systemd is not used, since HTTP/3 needs HTTPS and no --no-http3"
        );
    }
    if args.check {
        return check(config);
    }

    let (threads, served) = (capacity::threads(&config), summary(&config));
    let process = Process::of(&config);
    let web = lapio::run(FileServer::open(config))?;
    let sockets = passed.unwrap_or(activated).rearranged(&process)?;
    succession::adopt_http3(&web, udp, predecessor.as_mut())?;
    lapio::run(web.listen_http3(&sockets.public_addresses()?));
    let mut server = Server::new().loops(threads).runtime(runtime.clone());
    if let Some(limit) = crate::os::descriptor_limit().soft {
        server = server.descriptor_limit(limit as usize);
    }
    for listener in sockets.public() {
        server = server.listener(listener.try_clone()?);
    }
    let (backend, plural) = (runtime::backend(), if threads == 1 { "" } else { "s" });
    let addresses = addresses(&sockets, &process, &web)?;
    Control::new(args, process, web.clone(), sockets, server.listening()).start(runtime)?;
    // Standard output is the access log's alone.
    say(format_args!("Serving {served} on {backend} with {threads} thread{plural}\n{addresses}"));
    match predecessor {
        Some(predecessor) => predecessor.relieve()?,
        None => notice::ready(),
    }
    web.run(server)
}

/// Opens no socket and makes no file, so it can run beside the server.
fn check(config: Config) -> io::Result<()> {
    if let AccessLog::File(log) = &config.access_log
        && (log.is_dir()
            || !log.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir()))
    {
        let log = log.display();
        return Err(io::Error::other(format!(
            "cannot open the access log {log}: name a file in a folder that exists"
        )));
    }
    let served = summary(&config);
    lapio::run(FileServer::check(config))?;
    say(format_args!("The settings for {served} are good"));
    Ok(())
}

fn summary(config: &Config) -> String {
    let (names, has_folder) = (Vec::from_iter(config.site_names()), config.root != Path::new(""));
    match (&names[..], config.has_source()) {
        ([], _) if has_folder => config.root.display().to_string(),
        ([], _) => "one site".into(),
        ([name], false) => name.clone(),
        (_, has_default) => format!("{} sites", names.len() + usize::from(has_default)),
    }
}

/// A line for each URL.
fn addresses(sockets: &Sockets, process: &Process, web: &FileServer) -> io::Result<String> {
    let (scheme, base) = (if process.has_tls { "https" } else { "http" }, web.base_url_path());
    let mut lines = String::new();
    for listener in sockets.public() {
        lines += &format!("  {scheme}://{}{base}\n", listener.local_addr()?);
    }
    if let Some(address) = sockets.admin().map(|listener| listener.local_addr()).transpose()? {
        lines +=
            &format!("Health and metrics\n  http://{address}/health\n  http://{address}/metrics\n");
    }
    Ok(lines)
}
