//! Loading certificates and keys as people really save them.

use crate::harness::Case;
use crate::support::*;
use crate::trust::{der, version_1};
use lapio::tls::{self, Identity};
use rcgen::{CertificateParams, DnType, KeyPair};
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

pub fn cases() -> Vec<Case> {
    let cases = [
        Case::plain(names_and_expiry_are_read),
        Case::plain(text_from_editors_and_yaml_loads),
        Case::plain(version_1_certificate_loads_with_its_common_name),
        Case::plain(wrong_key_file_is_explained_and_never_quoted),
        Case::plain(damaged_text_never_panics_or_shows_the_key),
        Case::plain(errors_name_the_file),
    ];
    cases.map(Case::unnamed_backend).into()
}

fn issued() -> (String, KeyPair) {
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    (issued.cert.pem(), issued.signing_key)
}

fn names_and_expiry_are_read() -> io::Result<()> {
    // Years from 2050 on are written in another form.
    for (year, seconds) in [(2001, 978_307_200), (2060, 2_840_140_800)] {
        let names = ["::1", "*.a.test", "b.test", "10.0.0.1"].map(String::from);
        let (mut params, key) =
            (CertificateParams::new(names).unwrap(), KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        params.serial_number = Some(vec![0x87, 0x65].into());
        params.use_authority_key_identifier_extension = true;
        let identity =
            Identity::from_pem(params.self_signed(&key).unwrap().pem(), key.serialize_pem())?;
        assert_eq!(identity.names(), ["*.a.test", "b.test", "::1", "10.0.0.1"]);
        assert_eq!(identity.serial_number(), [0, 0x87, 0x65]);
        assert_eq!(identity.authority_key_id(), Some(&params.key_identifier(&key)[..]));
        assert_eq!(identity.expires(), UNIX_EPOCH + Duration::from_secs(seconds));
    }
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, "Büro 7");
    assert_eq!(tls::names_in(params.self_signed(&key).unwrap().der()), ["Büro 7"]);
    Ok(())
}

fn text_from_editors_and_yaml_loads() -> io::Result<()> {
    let (certificate, key) = issued();
    let both = certificate + &key.serialize_pem();
    for text in [
        format!("\u{feff}{}", both.replace('\n', "\r\n")),
        both.replace('\n', "\r"),
        both.replace('\n', " \t\n\n    "),
        both.replace("-----\n-----", "----------").replace("-----\r\n-----", "----------"),
        format!("Bag Attributes\n  friendlyName: é\n{}", both.trim_end()),
    ] {
        assert_eq!(Identity::from_pem(&text, &text)?.names(), ["localhost"]);
    }
    Ok(())
}

fn version_1_certificate_loads_with_its_common_name() -> io::Result<()> {
    let key = KeyPair::generate().unwrap();
    let certificate = version_1("old.test", &key, 2060, "old.test", &key);
    let certificate = pem::encode(&pem::Pem::new("CERTIFICATE", certificate));

    assert_eq!(Identity::from_pem(&certificate, key.serialize_pem())?.names(), ["old.test"]);
    let error = Identity::from_pem(&certificate, issued().1.serialize_pem()).unwrap_err();
    assert!(error.to_string().contains("does not belong to the first certificate"), "{error}");
    Ok(())
}

#[track_caller]
fn assert_no_key_in(message: &str, key: &KeyPair) {
    let text = key.serialize_pem();
    for line in text.lines().filter(|line| !line.starts_with('-')) {
        for piece in line.as_bytes().windows(6) {
            let decimal = format!("{piece:?}");
            let forms = [str::from_utf8(piece).unwrap(), decimal.trim_matches(['[', ']'])];
            assert!(!forms.iter().any(|form| message.contains(form)), "{message}");
        }
    }
}

fn wrong_key_file_is_explained_and_never_quoted() -> io::Result<()> {
    let (certificate, key) = issued();
    let text = key.serialize_pem().replace('\r', "");
    let old_encryption =
        text.replacen("-\n", "-\nProc-Type: 4,ENCRYPTED\nDEK-Info: DES-CBC,00\n\n", 1);
    let utf16 = "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
    let files: [(Vec<u8>, &str); 10] = [
        (text.replace('\n', " ").into(), "all on one line"),
        (text.replace('\n', "\\n").into(), "all on one line"),
        (key.serialize_der(), "it is DER"),
        (der(0x30, &[&[2, 1, 3], &[0; 300], &key.serialize_der()]), "it is PKCS#12"),
        (text.replace("PRIVATE", "ENCRYPTED PRIVATE").into(), "it is encrypted"),
        (old_encryption.into(), "it is encrypted"),
        (utf16.collect(), "it is UTF-16"),
        (text[..100].into(), "an END line is missing"),
        (text.replacen('\n', " ", 1).into(), "a BEGIN line does not end"),
        (Vec::new(), "it holds no PEM private key"),
    ];
    for (file, expected) in files {
        let error = Identity::from_pem(&certificate, &file).unwrap_err();
        assert!(error.to_string().contains(expected), "{expected}: {error}");
        let as_certificate = Identity::from_pem(&file, &text).unwrap_err();
        assert_no_key_in(&format!("{error:?} {as_certificate:?}"), &key);
    }
    let as_path = lapio::run(Identity::load(&text, &text)).unwrap_err();
    assert_no_key_in(&format!("{as_path:?} {:?}", Identity::from_pem(certificate, text)?), &key);
    Ok(())
}

fn damaged_text_never_panics_or_shows_the_key() -> io::Result<()> {
    let (certificate, key) = issued();
    let (both, mut random) = (certificate + &key.serialize_pem(), Random(1));
    for _ in 0..1000 {
        let mut file = both.clone().into_bytes();
        let at = random.below(file.len() as u64) as usize;
        match random.below(3) {
            0 => file[at] = b"Az09+/=- \n\xff"[random.below(11) as usize],
            1 => drop(file.remove(at)),
            _ => file.truncate(at),
        }
        if let Err(error) = Identity::from_pem(&file, &file) {
            assert_no_key_in(&format!("{error:?}"), &key);
        }
    }
    Ok(())
}

fn errors_name_the_file() -> io::Result<()> {
    let (folder, (certificate, key)) = (Folder::new(), issued());
    fs::write(folder.path("cert.pem"), certificate)?;
    fs::write(folder.path("key.pem"), key.serialize_pem())?;
    fs::write(folder.path("other.pem"), issued().1.serialize_pem())?;
    let load = |chain, key| lapio::run(Identity::load(folder.path(chain), folder.path(key)));
    assert_eq!(load("cert.pem", "key.pem")?.names(), ["localhost"]);
    assert_eq!(error_kind(load("none.pem", "key.pem")), io::ErrorKind::NotFound);
    for (chain, key, expected) in [
        ("none.pem", "key.pem", "none.pem: "),
        ("key.pem", "cert.pem", "key.pem: it holds no PEM certificate"),
        ("cert.pem", "cert.pem", "cert.pem: it holds no PEM private key"),
        ("cert.pem", "other.pem", "other.pem: it does not belong to the first certificate"),
    ] {
        let error = load(chain, key).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert_eq!(lapio::run(tls::load_roots(folder.path("cert.pem")))?.len(), 1);
    let error = lapio::run(tls::load_roots(folder.path("key.pem"))).unwrap_err();
    assert!(error.to_string().contains("key.pem: it holds no PEM certificate"), "{error}");
    Ok(())
}
