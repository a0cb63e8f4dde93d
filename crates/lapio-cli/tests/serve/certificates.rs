//! Which certificate is shown, and whose are trusted.

use std::process::Command;

use crate::support::*;

#[test]
fn a_valid_certificate_is_shown_before_one_that_is_not() {
    let site = Site::new(&[("a", "a")]);
    for (file, years) in [("expired", 2000..2001), ("early", 4000..4001)] {
        let mut params = rcgen::CertificateParams::new(["localhost".into()]).unwrap();
        params.not_before = rcgen::date_time_ymd(years.start, 1, 1);
        params.not_after = rcgen::date_time_ymd(years.end, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        site.write(format!("../{file}.pem"), params.self_signed(&key).unwrap().pem());
        site.write(format!("../{file}.key"), key.serialize_pem());
    }
    let valid = site.certify("valid", &["localhost"]);
    let settings = "dir = 'root'\ntls-cert = ['expired.pem', 'early.pem', 'valid.pem']\n\
        tls-key = ['expired.key', 'early.key', 'valid.key']";
    Server::start(&mut site.configure(settings))
        .http1()
        .trusting(&valid)
        .get("/a")
        .assert(200, "a");
}

#[test]
#[ignore = "needs openssl"]
fn backends_with_what_plain_openssl_makes_are_trusted_only_when_named() {
    let site = Site::new(&[("a", "a")]);
    let openssl = |line: &str| {
        let made =
            Command::new("openssl").args(line.split(' ')).current_dir(site.beside("")).output();
        assert!(made.unwrap().status.success(), "{line}");
    };
    openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=ca -keyout ca.key -out ca.pem");
    openssl("req -new -newkey rsa:2048 -nodes -subj /CN=localhost -keyout own.key -out own.csr");
    openssl("req -x509 -key own.key -subj /CN=localhost -out alone.pem");
    openssl("x509 -req -in own.csr -signkey own.key -out bare.pem");
    openssl("x509 -req -in own.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out issued.pem");
    site.certify("other", &["localhost"]);
    for (shown, named) in
        [("alone", "alone"), ("bare", "bare"), ("issued", "ca"), ("issued", "issued")]
    {
        let [shown, named] = [shown, named].map(|it| site.beside(&format!("{it}.pem")));
        let backend = site.serve(&["--tls-cert", &shown, "--tls-key", &site.beside("own.key")]);
        let rule = format!("/=https://localhost:{}", backend.addresses[0].port());
        site.serve(&["--proxy", &rule, "--proxy-ca", &named]).http1().get("/a").assert(200, "a");

        let doubter = site.serve(&["--proxy", &rule, "--proxy-ca", &site.beside("other.pem")]);
        assert_eq!(doubter.http1().get("/a").status, 502);
        doubter.message("the peer's certificate is not from an authority that is trusted here");
    }
}

#[test]
fn a_path_lets_in_only_the_holder_of_a_trusted_certificate() {
    let site = Site::new(&[("a", "a"), ("staff/a", "secret")]);
    let member = rcgen::generate_simple_self_signed(["member".into()]).unwrap();
    site.write("../staff.pem", member.cert.pem());
    let file = "dir = 'root'\npath.'/staff'.tls-client-ca = 'staff.pem'";
    let server = Server::start_all(&mut site.configure(file));
    for stranger in server.all_clients().map(|client| client.trusting(server.certificate())) {
        assert_eq!(["/a", "/staff/a"].map(|target| stranger.get(target).status), [200, 403]);
        stranger.presenting(&member).get("/staff/a").assert(200, "secret");
    }
}
