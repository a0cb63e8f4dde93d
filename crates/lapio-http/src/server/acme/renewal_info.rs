//! Asking the authority when it wants a certificate renewed (ARI, RFC 9773).

use std::time::{Duration, SystemTime};

use instant_acme::CertificateIdentifier;
use jiff::Timestamp;
use lapio::tls::Identity;
use serde_json::Value;

use super::client::{Client, Outcome};
use super::schedule::Suggestion;
use super::{Failure, Plan};

/// How the authority knows a certificate.
pub fn id_of(certificate: &Identity) -> Option<CertificateIdentifier<'static>> {
    let (issuer, serial) = (certificate.authority_key_id()?, certificate.serial_number());
    Some(CertificateIdentifier::new(issuer.into(), serial.into()))
}

/// `None` if the authority makes no suggestions. It needs no account.
pub async fn ask(plan: &Plan, certificate: &Identity) -> Result<Option<Suggestion>, Failure> {
    let client = Client::new(plan.tls.clone());
    let asking = async {
        let Some(id) = id_of(certificate) else { return Ok(None) };
        let directory = client.get_json(&plan.server.to_string()).await?;
        let Some(url) = directory["renewalInfo"].as_str() else { return Ok(None) };
        let answer = client.get_json(&format!("{}/{id}", url.trim_end_matches('/'))).await?;
        let suggestion = parse(&answer, client.retry_after());
        Outcome::Ok(Some(suggestion.ok_or("the answer has no window of time")?))
    };
    asking.await.map_err(|error| client.failure(&*error))
}

fn parse(answer: &Value, retry_after: Duration) -> Option<Suggestion> {
    let time = |edge: &str| -> Option<SystemTime> {
        answer["suggestedWindow"][edge].as_str()?.parse::<Timestamp>().ok()?.try_into().ok()
    };
    let window = time("start")?..time("end")?;
    let explanation = answer["explanationURL"].as_str().map(Into::into);
    (!window.is_empty()).then_some(Suggestion { window, explanation, retry_after })
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_window_that_ends_after_it_starts_is_taken() {
        let window = |start: Value, end: &str| {
            let answer = json!({"suggestedWindow": {"start": start, "end": end}});
            parse(&answer, Duration::ZERO).map(|it| it.window)
        };
        let (start, end) = ("1970-01-01T01:00:01.5+01:00", "1970-01-01T00:00:02Z");
        let at = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        assert_eq!(window(start.into(), end), Some(at(1500)..at(2000)));
        for start in [end.into(), "1971-01-01T00:00:00Z".into(), "soon".into(), json!(1)] {
            assert_eq!(window(start, end), None);
        }
        assert!(parse(&json!([]), Duration::ZERO).is_none());
    }
}
