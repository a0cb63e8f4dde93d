//! The "whole server in one file" of `lapio serve`'s manual, as a program.

use std::io;

use lapio_http::{Config, TlsFiles};

pub(crate) fn config() -> io::Result<Config> {
    let mut config = Config::default();
    config.listen = vec![":80".into(), ":443".into()];
    config.certificates.push(TlsFiles::new("tls/com.pem", "tls/com.key"));
    config.certificates.push(TlsFiles::new("tls/org.pem", "tls/org.key"));

    config.site("www.example.com")?.path("/")?.redirect(Some("https://example.com".parse()?));

    let app = config.site("example.com")?;
    app.path("/")?.root("app").spa(true).compress(true).cache_control(["no-cache".parse()?]);
    app.path("/assets")?.cache_control(["max-age=31536000, immutable".parse()?]);
    app.path("/api")?.proxy(["http://127.0.0.1:3000".parse()?]);

    let files = config.site("example.org")?;
    files.path("/")?.root("files");
    files.path("/staff")?.htpasswd(Some("users".into()));
    files.path("/downloads")?.list(true);
    Ok(config)
}

fn main() -> io::Result<()> {
    lapio_http::run(config()?)
}
