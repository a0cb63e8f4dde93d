//! `lapio serve`: reads the settings, opens the sockets, and says where it is serving.

mod args;
pub mod capacity;
mod control;
mod os;
mod settings;
mod sockets;

use std::io;
use std::path::Path;

use lapio::runtime::{self, Backend};
use lapio::server::Server;
use lapio_http::AccessLog;
use lapio_http::command::{Model, Prefix, Source, WebServer};

use self::control::Control;
use self::os::notice;
use self::os::succession::Predecessor;
pub use self::settings::Args;
use self::settings::Settings;
use self::sockets::{Socket, Sockets};
use crate::activation::Inherited;
use crate::diagnostics::say;

const MOST_THREADS: usize = 1024;

pub fn run(args: Args, inherited: Inherited) -> io::Result<()> {
    crate::os::raise_descriptor_limit();
    let activated = Sockets(inherited.only_tcp()?.into_iter().map(Socket::activated).collect());
    let (predecessor, passed) = Predecessor::find()?.unzip();
    let Settings { flags, model } = args.load()?;
    let mut runtime = runtime::Builder::new();
    if let Some(name) = flags.backend.as_deref().filter(|name| !name.is_empty()) {
        runtime = runtime.backend(name.parse::<Backend>().map_err(io::Error::other)?);
    }
    runtime.init()?;
    let threads = capacity::threads(&flags);
    if threads > MOST_THREADS {
        return Err(io::Error::other(format!("--threads can be at most {MOST_THREADS}")));
    }
    if flags.check {
        return check(model);
    }

    let web = lapio::run(WebServer::open(model.clone()))?;
    let sockets = passed.unwrap_or(activated).rearranged(&flags)?;
    let mut server = Server::new().loops(threads).runtime(runtime.clone());
    if let Some(limit) = crate::os::descriptor_limit().soft {
        server = server.descriptor_limit(limit as usize);
    }
    for listener in sockets.public() {
        server = server.listener(listener.try_clone()?);
    }
    let (backend, plural) = (runtime::backend(), if threads == 1 { "" } else { "s" });
    let (served, addresses) = (summary(&model), addresses(&sockets, &model)?);
    let control =
        Control::new(args, flags, web.clone(), sockets, server.listening()).start(runtime)?;
    // Standard output is the access log's alone.
    say(format_args!("Serving {served} on {backend} with {threads} thread{plural}\n{addresses}"));
    match predecessor {
        Some(predecessor) => predecessor.relieve()?,
        None => notice::ready(),
    }
    let keeper = web.clone();
    control.spawn(async move || keeper.keep_certificates(say).await)?;
    web.http().run(server, || web.handler())
}

/// Opens no socket and makes no file, so it can run beside the server.
fn check(model: Model) -> io::Result<()> {
    if let AccessLog::File(log) = &model.http.access_log
        && (log.is_dir()
            || !log.parent().is_some_and(|folder| Path::new(".").join(folder).is_dir()))
    {
        let log = log.display();
        return Err(io::Error::other(format!(
            "cannot open the access log {log}: name a file in a folder that exists"
        )));
    }
    let served = summary(&model);
    lapio::run(WebServer::check(model))?;
    say(format_args!("The settings for {served} are good"));
    Ok(())
}

fn summary(model: &Model) -> String {
    match &model.sites[..] {
        [site] if !site.hosts.is_empty() => site.name(),
        [site] if site.rules[0].source == Source::Files => {
            site.rules[0].config.root.display().to_string()
        }
        [_] => "one site".into(),
        sites => format!("{} sites", sites.len()),
    }
}

/// A line for each URL.
fn addresses(sockets: &Sockets, model: &Model) -> io::Result<String> {
    let scheme = if model.has_tls() { "https" } else { "http" };
    let base =
        model.sites[0].rules[0].config.base_path.parse::<Prefix>().unwrap_or_default().to_string();
    let mut lines = String::new();
    for listener in sockets.public() {
        lines +=
            &format!("  {scheme}://{}{}/\n", listener.local_addr()?, base.trim_end_matches('/'));
    }
    if let Some(address) = sockets.admin().map(|listener| listener.local_addr()).transpose()? {
        lines +=
            &format!("Health and metrics\n  http://{address}/health\n  http://{address}/metrics\n");
    }
    Ok(lines)
}
