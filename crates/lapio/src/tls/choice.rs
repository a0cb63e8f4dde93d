//! Which of a server's certificates a client is shown.

use super::Identity;
use rustls::SignatureScheme::{self, *};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

/// One scheme for each kind of key.
const KINDS: [SignatureScheme; 5] =
    [RSA_PSS_SHA256, ECDSA_NISTP256_SHA256, ECDSA_NISTP384_SHA384, ECDSA_NISTP521_SHA512, ED25519];

/// The indices of some identities, in order, by their kind of key. A client's schemes are then
/// compared once for each kind, however many identities there are.
type Candidates = [Vec<usize>; KINDS.len()];

#[derive(Debug, Default)]
pub(super) struct ByName {
    identities: Vec<Identity>,
    all: Candidates,
    /// A wildcard is kept without its star, as `.example.com`.
    named: HashMap<String, Candidates>,
}

impl ByName {
    pub fn new(identities: impl IntoIterator<Item = Identity>) -> ByName {
        let mut choice = ByName::default();
        for (index, identity) in identities.into_iter().enumerate() {
            let kind = KINDS.iter().position(|&scheme| signs(&identity, &[scheme]));
            let kind = kind.expect("no other kind of key loads");
            choice.all[kind].push(index);
            for name in identity.names() {
                let name = name.trim_start_matches('*').to_lowercase();
                choice.named.entry(name).or_default()[kind].push(index);
            }
            choice.identities.push(identity);
        }
        choice
    }

    /// A certificate for the name that is not valid `now` still comes before one for another name:
    /// the client's error then says what is really wrong.
    fn choose(
        &self,
        name: &str,
        schemes: &[SignatureScheme],
        now: SystemTime,
    ) -> Option<&Identity> {
        let name = name.trim_end_matches('.');
        let parent = name.find('.').map_or("", |dot| &name[dot..]);
        let named = [name, parent].map(|name| self.named.get(name));
        let is_valid = |it: &Identity| (it.valid_from()..=it.expires()).contains(&now);
        [named, [Some(&self.all), None]].into_iter().find_map(|groups| {
            let first = |accepts: &dyn Fn(&Identity) -> bool| {
                groups.iter().flatten().find_map(|group| self.first_of(group, schemes, accepts))
            };
            first(&is_valid).or_else(|| first(&|_| true))
        })
    }

    fn first_of(
        &self,
        candidates: &Candidates,
        schemes: &[SignatureScheme],
        accepts: &dyn Fn(&Identity) -> bool,
    ) -> Option<&Identity> {
        let firsts = candidates.iter().filter_map(|alike| {
            alike.first().filter(|&&index| signs(&self.identities[index], schemes))?;
            alike.iter().find(|&&index| accepts(&self.identities[index]))
        });
        firsts.min().map(|&index| &self.identities[index])
    }
}

fn signs(identity: &Identity, schemes: &[SignatureScheme]) -> bool {
    identity.certified_key().key.choose_scheme(schemes).is_some()
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let name = hello.server_name().unwrap_or_default();
        let chosen = match &self.identities[..] {
            [only] => only,
            _ => self.choose(name, hello.signature_schemes(), SystemTime::now())?,
        };
        Some(chosen.certified_key().clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rcgen::{CertificateParams, KeyPair, PKCS_ECDSA_P256_SHA256, PKCS_ED25519, date_time_ymd};

    #[test]
    fn valid_certificate_comes_first_whatever_the_time() {
        let choice = ByName::new(
            [
                ("old.test", 2000..2010, &PKCS_ECDSA_P256_SHA256),
                ("www.a.test", 2030..2040, &PKCS_ECDSA_P256_SHA256),
                ("www.a.test", 2020..2030, &PKCS_ED25519),
                ("www.a.test", 2020..2035, &PKCS_ECDSA_P256_SHA256),
                ("*.a.test", 2000..2050, &PKCS_ECDSA_P256_SHA256),
            ]
            .map(|(name, years, kind)| {
                let mut params = CertificateParams::new([name.into()]).unwrap();
                params.not_before = date_time_ymd(years.start, 1, 1);
                params.not_after = date_time_ymd(years.end, 1, 1);
                let key = KeyPair::generate_for(kind).unwrap();
                Identity::from_pem(params.self_signed(&key).unwrap().pem(), key.serialize_pem())
                    .unwrap()
            }),
        );
        let (any, p256) = (&KINDS[..], &[ECDSA_NISTP256_SHA256][..]);
        for (name, schemes, year, expected) in [
            ("www.a.test", any, 2015, Some(4)),
            ("www.a.test", any, 2025, Some(2)),
            ("www.a.test", p256, 2025, Some(3)),
            ("www.a.test", any, 2032, Some(1)),
            ("www.a.test", any, 2045, Some(4)),
            ("www.a.test", any, 2055, Some(1)),
            ("old.test", any, 2025, Some(0)),
            ("", any, 2005, Some(0)),
            ("", any, 2025, Some(2)),
            ("", any, 2055, Some(0)),
            ("www.a.test", &[RSA_PSS_SHA256], 2025, None),
        ] {
            let chosen = choice.choose(name, schemes, date_time_ymd(year, 6, 1).into());
            let index = chosen.and_then(|chosen| choice.identities.element_offset(chosen));
            assert_eq!(index, expected, "{name} in {year}");
        }
    }
}
