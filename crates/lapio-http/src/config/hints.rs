//! What to say of a key that does not exist. A hint never names a key that does something else.

use super::settings::KEYS;

/// What nginx and others call some of the keys.
const OTHER_NAMES: &[(&str, &str)] = &[
    ("add-header", "header"),
    ("alias", "dir"),
    ("auth-basic-user-file", "htpasswd"),
    ("ssl-client-certificate", "tls-client-ca"),
    ("auth-request", "forward-auth"),
    ("autoindex", "list"),
    ("client-body-timeout", "body-timeout"),
    ("client-header-timeout", "head-timeout"),
    ("client-max-body-size", "max-body"),
    ("email", "acme-email"),
    ("expires", "cache-control"),
    ("gzip", "compress"),
    ("keepalive-timeout", "idle-timeout"),
    ("limit-conn", "max-client-connections"),
    ("limit-req", "rate-limit"),
    ("location", "path"),
    ("port", "listen"),
    ("proxy-hide-header", "hide-header"),
    ("proxy-pass", "proxy"),
    ("proxy-read-timeout", "proxy-timeout"),
    ("proxy-set-header", "request-header"),
    ("read-timeout", "proxy-timeout"),
    ("root", "dir"),
    ("server", "site"),
    ("server-name", "site"),
    ("set-real-ip-from", "trusted-proxy"),
    ("ssl-certificate", "tls-cert"),
    ("ssl-certificate-key", "tls-key"),
    ("worker-processes", "threads"),
];

pub fn unknown(name: &str, is_table: bool) -> String {
    let nearest = nearest(name);
    match nearest {
        _ if is_table && !matches!(nearest, Some("site" | "path")) => {
            format!(
                r#"unknown table {name:?} (a name with dots needs quotes: [site."example.com"])"#
            )
        }
        Some("include") if name == "include" => {
            "include is for the top of the file that --config names".into()
        }
        Some(nearest) => format!("unknown key {name:?} (the nearest is {nearest})"),
        None => format!("unknown key {name:?} (`lapio serve --help` lists them)"),
    }
}

/// The key that `name` is another spelling of, a slip of the fingers from, or another server's word for.
fn nearest(name: &str) -> Option<&'static str> {
    let plain = name.trim_start_matches('-').replace('_', "-").to_lowercase();
    let own = KEYS.iter().map(|key| key.name()).chain(["path", "include"]).map(|name| (name, name));
    let distances = (own.chain(OTHER_NAMES.iter().copied()))
        .map(|(like, key)| (strsim::osa_distance(&plain, like), key));
    let slips = if plain.len() < 12 { 1 } else { 2 };
    distances.min().filter(|&(distance, _)| distance <= slips).map(|(_, key)| key)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_is_for_a_slip_or_another_word_and_never_for_another_meaning() {
        for (name, key) in [("lsit", "list"), ("--Clean_URLs", "clean-urls"), ("root", "dir")] {
            assert_eq!(nearest(name), Some(key));
        }
        for name in ["allow-from", "precompressed", "proxy_cache", "http", "tls", "log", "max"] {
            assert_eq!(nearest(name), None, "{name}");
        }
        assert_eq!(nearest("allowed"), None);
        assert!(OTHER_NAMES.iter().all(|(_, key)| nearest(key) == Some(key)));
    }
}
