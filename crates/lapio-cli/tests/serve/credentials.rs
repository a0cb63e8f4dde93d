//! Keys and password files: nothing prints them, and what is amiss with one is said.

use std::fs;

use crate::support::*;

#[test]
fn no_message_holds_any_of_a_key_or_a_password_file() {
    let site = Site::new(&[("../users", USER)]);
    site.certify("tls", &["localhost"]);
    let key = fs::read_to_string(site.beside("tls.key")).unwrap();
    site.write("../one-line.key", key.replace(['\r', '\n'], " "));
    site.write("../cut.key", &key[..key.len() - 30]);
    let secrets = [&key.lines().nth(1).unwrap()[48..], &USER[8..20]];
    for (flags, expected) in [
        (&["--tls-cert=tls.pem", "--tls-key=one-line.key"][..], "all on one line"),
        (&["--tls-cert=tls.pem", "--tls-key=cut.key"], "an END line is missing"),
        (&["--tls-cert=tls.pem", &format!("--tls-key={key}")], "not its PEM text"),
        (&["--tls-cert=tls.pem", "--tls-key", &key], "not its PEM text"),
        (&["--tls-cert=tls.key", "--tls-key=users"], "holds no PEM certificate"),
        (&["--htpasswd=tls.key"], "line 1 is not"),
        (&["--htpasswd", USER], "not its text"),
        (&["--config=tls.key"], "tls.key:1: "),
        (&["--config=users"], "users:1: "),
    ] {
        let message = refusal(lapio().arg("serve").args(flags).current_dir(site.beside("")));
        assert!(message.contains(expected), "{message}");
        for secret in secrets {
            let as_numbers = format!("{:?}", secret.as_bytes());
            assert!(!message.contains(secret), "{message}");
            assert!(!message.contains(as_numbers.trim_matches(['[', ']'])), "{message}");
        }
    }
    let mut help = lapio();
    help.args(["serve", "--help"]).env("LAPIO_TLS_KEY", &key).env("LAPIO_HTPASSWD", USER);
    let help = String::from_utf8(help.output().unwrap().stdout).unwrap();
    assert!(help.contains("LAPIO_TLS_KEY") && secrets.iter().all(|it| !help.contains(it)));
}

#[test]
fn a_line_that_cannot_be_read_denies_its_user_with_a_warning() {
    let site = Site::new(&[("a", "a")]);
    site.write(
        "../users",
        [b"# caf\xe9\n", USER.as_bytes(), b"b:!", &USER.as_bytes()[2..]].concat(),
    );
    let server = site.serve(&["--htpasswd", &site.beside("users")]);
    assert!(server.banner.contains("users: line 3 is not"), "{}", server.banner);
    server.http1().get_with("/a", &[LOGIN]).assert(200, "a");
    assert_eq!(server.http1().get_with("/a", &[("Authorization", "Basic Yjpi")]).status, 401);
}

#[test]
fn an_expired_certificate_and_an_empty_password_file_get_warnings() {
    let site = Site::new(&[("../users", "")]);
    let mut fields = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
    fields.not_after = rcgen::date_time_ymd(2020, 1, 2);
    let key = rcgen::KeyPair::generate().unwrap();
    site.write("../tls.pem", fields.self_signed(&key).unwrap().pem() + &key.serialize_pem());
    let file = "dir = 'root'\ntls-cert = 'tls.pem'\ntls-key = 'tls.pem'\nhtpasswd = 'users'";
    let server = Server::start(&mut site.configure(file));
    for warning in ["tls.pem expired at 2020-01-02", "users has no users"] {
        assert!(server.banner.contains(warning), "{}", server.banner);
    }
}
