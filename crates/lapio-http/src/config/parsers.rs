//! From one value's text to its type. What would mean something else than it says is refused.

use std::fmt::Display;
use std::io;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

pub use super::form::quoting;
use super::form::{Item, Mistake};
use super::{AccessLog, LogFormat, values};
use crate::conn::upstream::Address;
use crate::error::invalid;
use crate::handlers::custom_errors::ErrorPage;
use crate::handlers::fixed::Fixed;
use crate::handlers::{headers, path as url_path};
use crate::message::syntax::is_token;

const MOST_THREADS: usize = 1024;
/// The endings of programs that other servers run, and that this one would send as they are.
const SCRIPTS: [&str; 13] =
    ["asp", "aspx", "cfm", "cgi", "fcgi", "jsp", "phar", "php", "phtml", "pl", "py", "rb", "wsgi"];

type Parsed<T> = Result<T, Mistake>;

pub fn parsed<T: FromStr<Err: Display>>(item: &Item) -> Parsed<T> {
    item.text()?.parse().map_err(|error: T::Err| error.to_string().into())
}

/// Text that a program may also set. It is kept as it is, and goes through `check` when it is used.
pub fn checked<T>(check: fn(&str) -> io::Result<T>) -> impl Fn(&Item) -> Parsed<String> {
    move |item| {
        check(item.text()?)?;
        Ok(item.text()?.into())
    }
}

pub fn count<T: FromStr>(item: &Item) -> Parsed<T> {
    let least = if "0".parse::<T>().is_ok() { 0 } else { 1 };
    item.quantity()?.parse().map_err(|_| format!("expected a whole number, from {least} up").into())
}

pub fn connections(item: &Item) -> Parsed<usize> {
    count(item).map(NonZeroUsize::get)
}

pub fn threads(item: &Item) -> Parsed<NonZeroUsize> {
    let threads = count(item).ok().filter(|it: &NonZeroUsize| it.get() <= MOST_THREADS);
    let range =
        || format!("can be at most {MOST_THREADS}, and at least 1 (leave it out for one a core)");
    threads.ok_or_else(|| Mistake::Kind(range()))
}

pub fn address(item: &Item) -> Parsed<String> {
    Ok(values::address(item.quantity()?)?)
}

pub fn duration(item: &Item) -> Parsed<Duration> {
    Ok(values::duration(item.quantity()?)?)
}

pub fn timeout(item: &Item) -> Parsed<Duration> {
    Ok(values::timeout(item.quantity()?)?)
}

pub fn rate(item: &Item) -> Parsed<(NonZeroU32, Duration)> {
    Ok(values::rate(item.quantity()?)?)
}

pub fn size(item: &Item) -> Parsed<usize> {
    Ok(values::size(item.quantity()?)?)
}

pub fn health_target(text: &str) -> io::Result<String> {
    match text.starts_with('/') && crate::message::syntax::is_target(text.as_bytes()) {
        true => Ok(text.into()),
        false => Err(invalid("expected a path such as /health, with no spaces")),
    }
}

pub fn disk_size(item: &Item) -> Parsed<u64> {
    size(item).map(|bytes| bytes as u64)
}

pub fn body_size(item: &Item) -> Parsed<u64> {
    match size(item)? {
        0 => {
            Err(invalid("0 would refuse every upload (for no limit leave it out, or write false)"))?
        }
        bytes => Ok(bytes as u64),
    }
}

pub fn path(item: &Item) -> Parsed<PathBuf> {
    let Some(text) = item.text.to_str() else { return Ok(item.folder.join(&item.text)) };
    item.text()?;
    if text.get(1..2) == Some(":") && text.trim_end().contains(char::is_control) {
        Err(invalid(
            r"a backslash in double quotes is an escape (write 'C:\site', in single quotes)",
        ))?;
    }
    Ok(item.folder.join(text))
}

/// Its text is taken as it is, with any line end.
pub fn fixed(item: &Item) -> Parsed<Fixed> {
    item.quantity()?;
    Ok(item.text.to_string_lossy().trim_start().parse()?)
}

pub fn realm(name: &str) -> io::Result<()> {
    match name {
        "off" => Err(invalid("to ask for no password, write htpasswd = false")),
        _ if name.contains(char::is_control) => Err(invalid("a realm is one line of text")),
        _ => Ok(()),
    }
}

pub fn error_page(item: &Item) -> Parsed<ErrorPage> {
    Ok(parsed::<ErrorPage>(item)?.under(item.folder))
}

pub fn backend(item: &Item) -> Parsed<Address> {
    let text = item.text()?;
    headers::refuse_variables(text, "name the backend itself")?;
    let address = text.parse()?;
    // For the whole of a site there is no prefix to take off, so the slash changes nothing.
    if text.ends_with('/') && !item.prefix.key().is_empty() {
        let (bare, prefix) = (text.trim_end_matches('/'), &item.prefix);
        Err(format!(
            "write {bare}, and strip-prefix = true if the backend is not to get {prefix}"
        ))?;
    }
    Ok(address)
}

pub fn php(item: &Item) -> Parsed<Address> {
    let text = item.text()?.trim();
    let port =
        text.split(' ').next().and_then(|place| place.rsplit_once(':')?.1.parse::<u16>().ok());
    Ok(match text {
        _ if text.starts_with("unix:") => text.parse()?,
        _ if text.starts_with('/') => format!("unix:{text}").parse()?,
        _ if port.is_some() && !text.contains('/') => format!("http://{text}").parse()?,
        _ => Err(format!("{text:?} is not where php-fpm listens: write unix:PATH or HOST:PORT"))?,
    })
}

pub fn access_log(item: &Item) -> Parsed<AccessLog> {
    let text = item.text.to_string_lossy().trim().to_lowercase();
    headers::refuse_variables(&text, "name one file")?;
    let option = text.rsplit_once(' ').map_or("", |(_, last)| last);
    let advice = match &*text {
        "off" => return Ok(AccessLog::Off),
        "-" => return Ok(AccessLog::Stdout),
        "on" | "true" | "yes" | "stdout" | "stderr" => "write - for standard output",
        "false" | "no" | "none" => "write off",
        _ if ["syslog:", "memory:", "|"].iter().any(|it| text.starts_with(it))
            || text == "syslog" =>
        {
            "write -, and pipe standard output to logger or leave it to systemd"
        }
        _ if ["main", "combined", "json"].contains(&option) || option.contains('=') => {
            "give the file alone, and its format in log-format"
        }
        _ => return path(item).map(AccessLog::File),
    };
    Err(format!("{:?} would be the name of a file ({advice})", item.text).into())
}

pub fn log_format(item: &Item) -> Parsed<LogFormat> {
    match &*item.text()?.to_ascii_lowercase() {
        "combined" => Ok(LogFormat::Combined),
        "json" => Ok(LogFormat::Json),
        _ => Err(Mistake::kind("is combined or json")),
    }
}

pub fn charset(item: &Item) -> Parsed<Option<String>> {
    let name = checked(charset_name)(item)?;
    Ok((!name.eq_ignore_ascii_case("none")).then_some(name))
}

pub fn charset_name(name: &str) -> io::Result<()> {
    let is_switch = ["on", "off", "true", "false"].iter().any(|it| name.eq_ignore_ascii_case(it));
    match is_token(name.as_bytes()) && !is_switch {
        true => Ok(()),
        false => Err(invalid(format!("the charset {name:?} is not a name such as utf-8, or none"))),
    }
}

pub fn index_name(name: &str) -> io::Result<()> {
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending).to_ascii_lowercase();
    let is_list = name.contains(' ') && name.split_whitespace().all(|word| word.contains('.'));
    let fault = match name {
        _ if matches!(name, "" | "." | "..") || name.contains(['/', ';', '$']) => {
            "is not a name such as index.html"
        }
        _ if is_list => "would be one name (put commas between them)",
        _ if SCRIPTS.contains(&ending.trim_end_matches(char::is_numeric)) => {
            "would be sent as source, and not run (use proxy, or php, which runs index.php by itself)"
        }
        _ => return Ok(()),
    };
    Err(invalid(format!("the index {name:?} {fault}")))
}

/// Decoded, and with no slash at the end.
pub fn base_key(typed: &str) -> io::Result<String> {
    url_path::decode(&format!("/{typed}"))
        .filter(|_| !typed.contains("://") && !typed.contains(['?', '#']))
        .and_then(|base| String::from_utf8(base.key.to_vec()).ok())
        .ok_or_else(|| invalid(format!("the base path {typed:?} is not a path such as /docs")))
}

/// In lower case.
pub fn real_ip_header(typed: &str) -> io::Result<String> {
    match typed.trim().to_ascii_lowercase() {
        name if name == "proxy_protocol" => Err(invalid("write proxy-protocol = true instead")),
        name if is_token(name.as_bytes()) && !name.contains('$') => Ok(name),
        _ => Err(invalid(format!("{typed:?} is not a header name such as X-Real-IP"))),
    }
}

/// An origin as browsers send it: in lower case, with no slash at the end and no default port.
pub fn origin(typed: &str) -> io::Result<String> {
    let origin = typed.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| host.bytes().all(|b| b.is_ascii_graphic() && !b"/*,$;".contains(&b));
    let default_port = match origin.split_once("://") {
        None if origin == "*" => "",
        Some(("https", host)) if is_host(host) => ":443",
        Some(("http", host)) if is_host(host) => ":80",
        Some((_, host)) if is_host(host) => "",
        _ => {
            let expected = "an origin such as https://example.com, or *";
            return Err(invalid(format!("{typed:?} is not {expected}")));
        }
    };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_base_path_may_be_typed_in_any_usual_way() {
        let base = |typed| base_key(typed).ok();
        for typed in ["my app", "/my app", "my%20app/", "/my app/"] {
            assert_eq!(base(typed).as_deref(), Some("/my app"), "{typed}");
        }
        assert_eq!(base("/").as_deref(), Some(""));
        assert_eq!(base("../app"), None);
        assert_eq!(base("https://example.com/app"), None);
    }

    #[test]
    fn origins_take_the_form_that_browsers_send() {
        assert_eq!(origin(" HTTPS://Example.com:443/").unwrap(), "https://example.com");
        assert_eq!(origin("http://localhost:8080").unwrap(), "http://localhost:8080");
        assert_eq!(origin("*").unwrap(), "*");
        for typed in ["example.com", "https://example.com/app", "https://*.example.com", "https://"]
        {
            assert!(origin(typed).is_err(), "{typed}");
        }
    }
}
