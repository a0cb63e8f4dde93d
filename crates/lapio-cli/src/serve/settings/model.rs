//! What parsed flags mean to the server.

use std::io;
use std::str::FromStr;

use lapio_http::command::{Acme, Admission, Backends, Model, Prefix, Rate, Rule, Source, Trusted};
use lapio_http::{AccessLog, Config, HeaderRule, LogFormat, StatusCode, TlsFiles};

use super::table::{Keys, Setting, Table};
use crate::serve::args::{Flags, Format, RuleFlags, Tls};
use crate::serve::capacity::{most_cached_files, most_connections};

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Finds what is wrong with one setting by itself, while it is still known where it came from.
pub fn check(name: &str, setting: &Setting, keys: &Keys) -> io::Result<()> {
    let mut alone = Table::default();
    alone.set(name, setting.clone());
    of_rule(&Prefix::default(), &keys.parse(&alone)?.rule)?.normalized().map(drop)
}

/// All but the sites.
pub fn of_server(flags: &Flags) -> io::Result<Model> {
    let Flags { tls, clients, operation, limits, .. } = flags;
    let (mut model, descriptors) = (Model::default(), crate::os::descriptor_limit().soft);
    if tls.tls_cert.len() != tls.tls_key.len() {
        return Err(io::Error::other("each --tls-cert needs its --tls-key, in the same order"));
    }
    let pairs = tls.tls_cert.iter().zip(&tls.tls_key);
    model.certificates = pairs.map(|(certificate, key)| TlsFiles::new(certificate, key)).collect();
    model.acme = acme(tls)?;

    if clients.trusted_proxy.is_empty()
        && (clients.proxy_protocol || clients.real_ip_header.is_some())
    {
        return Err(io::Error::other("--proxy-protocol and --real-ip-header need --trusted-proxy"));
    }
    model.admission = Admission {
        trusted: Trusted::new(&clients.trusted_proxy),
        proxy_protocol: clients.proxy_protocol,
        client_connections: clients.max_client_connections,
    };
    // A proxy that passes on bytes cannot remove a header that its client made up.
    let usual = (!clients.proxy_protocol).then(|| "X-Forwarded-For".into());
    model.real_ip_header = clients.real_ip_header.clone().or(usual);

    model.is_timed = operation.admin_listen.is_some();
    model.http.access_log = match &operation.access_log {
        path if path.as_os_str().eq_ignore_ascii_case("off") => AccessLog::Off,
        path if path.as_os_str() == "-" => AccessLog::Stdout,
        path => AccessLog::File(path.clone()),
    };
    model.http.log_format = match operation.log_format {
        Format::Combined => LogFormat::Combined,
        Format::Json => LogFormat::Json,
    };

    model.compress_cache_bytes = limits.compress_cache_size;
    let set = &mut model.http.limits;
    set.connections = most_connections(flags, descriptors);
    set.head_timeout = limits.head_timeout.unwrap_or(set.head_timeout);
    set.handshake_timeout = limits.handshake_timeout.unwrap_or(set.handshake_timeout);
    set.idle_timeout = limits.idle_timeout.unwrap_or(set.idle_timeout);
    set.send_timeout = limits.send_timeout.unwrap_or(set.send_timeout);
    set.body_timeout = limits.body_timeout.unwrap_or(set.body_timeout);
    set.cache_bytes = limits.cache_size.unwrap_or(set.cache_bytes);
    set.cache_files =
        limits.cache_files.unwrap_or(set.cache_files.min(most_cached_files(flags, descriptors)));
    set.read_ahead_bytes = limits.read_ahead.unwrap_or(set.read_ahead_bytes);
    Ok(model)
}

fn acme(tls: &Tls) -> io::Result<Option<Acme>> {
    let (server, email, ca) =
        (tls.acme_server.clone(), tls.acme_email.clone(), tls.acme_ca.clone());
    if tls.acme.is_none() && (server.is_some() || email.is_some() || ca.is_some()) {
        return Err(io::Error::other("--acme-server, --acme-email and --acme-ca need --acme DIR"));
    }
    let server = server.unwrap_or_else(|| LETS_ENCRYPT.into());
    Ok(tls.acme.clone().map(|folder| Acme { folder, server, email, ca }))
}

pub fn of_rule(prefix: &Prefix, flags: &RuleFlags) -> io::Result<Rule> {
    let RuleFlags { dir, site, security, .. } = flags;
    let mut config = Config::new(dir.clone().unwrap_or_default());
    config.list = site.list;
    config.spa = site.spa;
    config.clean_urls = site.clean_urls;
    config.index = site.index.iter().map(|name| name.trim().into()).collect();
    config.base_path = site.base_path.clone();
    config.cors = site.cors.clone();
    config.precompressed = !site.no_precompressed;
    let charset = site.charset.trim();
    config.charset = (!charset.eq_ignore_ascii_case("none")).then(|| charset.into());
    config.headers = each(&site.header, str::parse)?;
    config
        .headers
        .extend(each(&site.cache_control, |rule| HeaderRule::named("Cache-Control", rule))?);
    config.htpasswd = security.htpasswd.clone();
    config.dotfiles = security.dotfiles;
    config.external_symlinks = security.external_symlinks;

    let mut rule = Rule::new(source(prefix, flags)?, config);
    rule.prefix = prefix.clone();
    rule.error_pages = each(&site.error_page, str::parse)?;
    rule.allows_http = security.allow_http;
    rule.compress = site.compress;
    rule.rate = security.rate_limit.map(|(count, time)| {
        let burst = security.rate_burst.unwrap_or(count);
        Rate { interval: time / count.get(), burst, name: String::new() }
    });
    Ok(rule)
}

fn source(prefix: &Prefix, flags: &RuleFlags) -> io::Result<Source> {
    let (proxy, usual) = (&flags.proxy, Backends::default());
    let backends = Backends {
        backends: each(&proxy.proxy, FromStr::from_str)?,
        ca: proxy.proxy_ca.clone(),
        connect_timeout: proxy.proxy_connect_timeout.unwrap_or(usual.connect_timeout),
        timeout: proxy.proxy_timeout.unwrap_or(usual.timeout),
    };
    let mut destinations = each(&flags.site.redirect, str::parse)?;
    Ok(match destinations.pop() {
        _ if !flags.security.deny.is_empty() => Source::Status(StatusCode::FORBIDDEN),
        Some(destination) if destinations.is_empty() => {
            Source::Redirect(prefix.clone(), destination)
        }
        Some(_) => return Err(io::Error::other(format!("{prefix} is redirected to two places"))),
        None if !backends.backends.is_empty() => {
            Source::Backends(backends, proxy.max_body.map_or(u64::MAX, |bytes| bytes as u64))
        }
        None if flags.dir.is_some() => Source::Files,
        None => Source::Status(StatusCode::NOT_FOUND),
    })
}

/// A value may hold several, one a line, since a variable cannot be repeated.
fn each<T>(values: &[String], parse: impl Fn(&str) -> io::Result<T>) -> io::Result<Vec<T>> {
    let lines =
        values.iter().flat_map(|value| value.lines()).filter(|line| !line.trim().is_empty());
    lines
        .map(|line| parse(line).map_err(|error| io::Error::other(format!("{line:?}: {error}"))))
        .collect()
}
