//! The manual's recipe for WordPress, with Debian's WordPress, php-fpm and MariaDB.

use std::fs;
use std::process::Command;

use super::fpm::{self, Daemon};
use crate::support::*;

const MANUAL: &str = include_str!("../../../../../docs/serve/php.md");

fn start_database(site: &Site) -> Daemon {
    let socket = site.beside("db.sock");
    let common = ["--no-defaults", "--user=root", &format!("--datadir={}", site.beside("db"))];
    // With no accounts, it needs none of its own tables.
    fs::create_dir_all(site.beside("db/wordpress")).unwrap();
    let mut command = Command::new("mariadbd");
    command.args(common).args([
        "--skip-networking",
        "--skip-grant-tables",
        "--innodb-log-file-size=4M",
    ]);
    Daemon::start(command.arg(format!("--socket={socket}")), &socket)
}

fn install_files(site: &Site) {
    let root = site.beside("root");
    // Debian's copy has links to other packages, some of which are optional.
    let copy = "cd /usr/share/wordpress && tar -ch --ignore-failed-read . | tar -xC \"$0\"";
    run("sh", &["-c", copy, &root]);
    let database = format!("localhost:{}", site.beside("db.sock"));
    site.write(
        "wp-config.php",
        format!(
            "<?php define('DB_NAME', 'wordpress'); define('DB_USER', 'root');
            define('DB_PASSWORD', 'secret'); define('DB_HOST', '{database}');
            define('WP_HTTP_BLOCK_EXTERNAL', true); define('DISABLE_WP_CRON', true);
            $table_prefix = 'wp_'; require_once __DIR__ . '/wp-settings.php';"
        ),
    );
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}"));
    rest.split(end).next().unwrap()
}

#[test]
#[ignore = "needs wordpress, php-fpm and mariadb"]
fn wordpress_is_installed_logged_into_and_written_to() {
    let site = Site::new(&[]);
    install_files(&site);
    // It asks itself for a page while it is installed, and would send mail.
    let pool = "pm.max_children = 4\nphp_admin_value[sendmail_path] = /bin/true";
    let _running = (start_database(&site), fpm::start(&site, pool));
    let recipe = between(between(MANUAL, "## WordPress", "\n## "), "```toml\n", "```")
        .replace("/var/www/wordpress", &site.beside("root"))
        .replace("/run/php/php-fpm.sock", &site.beside("php.sock"));
    let server = Server::start(&mut site.configure(&recipe));
    let (home, jar) = (format!("http://{}", server.addresses[0]), site.beside("cookies"));
    let fetch = |target: &str, flags: &[&str]| {
        let (url, usual) =
            (format!("{home}{target}"), ["-sSfL", "--noproxy", "*", "-b", &jar, "-c", &jar]);
        run("curl", &[&usual[..], flags, &[&url]].concat())
    };

    assert!(fetch("/", &[]).contains("Installation"));
    let form = "weblog_title=Test&user_name=admin&admin_password=word&admin_password2=word&pw_weak=1\
                &admin_email=admin@example.com";
    assert!(fetch("/wp-admin/install.php?step=2", &["-d", form]).contains("Success!"));
    fetch("/wp-login.php", &[]);
    let login = format!("log=admin&pwd=word&redirect_to={home}/wp-admin/options-permalink.php");
    let settings = fetch("/wp-login.php", &["-d", &login]);

    let nonce = between(&settings, r#"name="_wpnonce" value=""#, "\"");
    let form = format!("_wpnonce={nonce}&selection=/%25postname%25/&permalink_structure=");
    fetch("/wp-admin/options-permalink.php", &["-d", &form]);
    assert!(fetch("/?p=1", &["-w", "%{url_effective}"]).ends_with(&format!("{home}/hello-world/")));
    assert!(fetch("/hello-world/", &[]).contains("Hello world!"));

    let (nonce, text) =
        (fetch("/wp-admin/admin-ajax.php?action=rest-nonce", &[]), "text\n".repeat(200_000));
    site.write("../notes.txt", &text);
    let (header, file) =
        (format!("X-WP-Nonce: {nonce}"), format!("file=@{}", site.beside("notes.txt")));
    let made = fetch("/wp-json/wp/v2/media", &["-H", &header, "-F", &file]).replace("\\/", "/");
    let upload = between(&made, r#""source_url":""#, "\"").strip_prefix(&home).unwrap();
    server.http1().get(upload).assert(200, text);

    site.write("wp-content/uploads/evil.php", "<?php echo 'ran';");
    for target in [
        "/wp-content/uploads/evil.php",
        "/wp-content/uploads/evil.php/x",
        &format!("{upload}/x.php"),
    ] {
        assert!(matches!(server.http1().get(target).status, 403 | 404), "{target}");
    }
    assert!(!server.http1().get("/wp-config.php").text().contains("secret"));
}
