//! One order, from the account to the certificate.
//!
//! An authority issues only a few certificates a week for a name. So from the moment that one is
//! asked for, the order and its key are kept, and a later attempt goes on with them.

use std::time::Duration;
use std::{error, fmt};

use instant_acme::{
    Account, AuthorizationStatus, ChallengeHandle, ChallengeType, Identifier, NewOrder, Order,
    OrderStatus,
};
use lapio::time;
use lapio::tls::Identity;
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};

use super::client::{Client, Outcome};
use super::schedule::Challenge;
use super::store::UnfinishedOrder;
use super::{Failure, Plan, account, renewal_info};
use crate::handlers::proofs::{Proof, Proofs};
use crate::limits::acme as limits;

/// The authority could not check the name in the way that was tried.
#[derive(Debug)]
struct Unproved(String);

impl fmt::Display for Unproved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl error::Error for Unproved {}

/// Gives the chain and its new key, as PEM. The caller forgets the order once it has kept those.
pub async fn place(
    plan: &Plan,
    name: &str,
    replaced: Option<&Identity>,
    challenge: Challenge,
    proofs: &Proofs,
) -> Result<String, Failure> {
    let client = Client::new(plan.tls.clone());
    let ordering = async {
        let account = account::sign_in(plan, &client).await?;
        if let Some(unfinished) = plan.store.unfinished_order(name).await {
            match resume(&account, unfinished, name, &client).await {
                Ok(Some(pem)) => return Ok(pem),
                Err(error) if !client.is_refusal(&*error) => return Err(error),
                _ => plan.store.forget_order(name).await,
            }
        }
        let mut order = new_order(&account, name, replaced, &client).await?;
        prove(&mut order, name, challenge, proofs, &client).await?;
        let (url, key) = (order.url().into(), new_key()?);
        plan.store.save_order(name, UnfinishedOrder { url, key: key.serialize_pem() }).await;
        finish(&mut order, name, &key, &client).await
    };
    let failure = |error: Box<dyn error::Error>| Failure {
        is_unproved: error.is::<Unproved>(),
        ..client.failure(&*error)
    };
    ordering.await.map_err(failure)
}

/// An order that names the certificate it replaces may be free of rate limits (RFC 9773 §5). The
/// authority may not know that one, or may have replaced it before, which must not stop a renewal.
async fn new_order(
    account: &Account,
    name: &str,
    replaced: Option<&Identity>,
    client: &Client,
) -> Outcome<Order> {
    let names = [Identifier::Dns(name.into())];
    if let Some(id) = replaced.and_then(renewal_info::id_of) {
        match account.new_order(&NewOrder::new(&names).replaces(id)).await {
            Ok(order) => return Ok(order),
            Err(error) if !client.retry_after().is_zero() && !client.is_refusal(&error) => {
                return Err(error.into());
            }
            Err(_) => {}
        }
    }
    Ok(account.new_order(&NewOrder::new(&names)).await?)
}

/// `None` if the order will never give a certificate.
async fn resume(
    account: &Account,
    unfinished: UnfinishedOrder,
    name: &str,
    client: &Client,
) -> Outcome<Option<String>> {
    let Ok(key) = KeyPair::from_pem(&unfinished.key) else { return Ok(None) };
    let mut order = account.order(unfinished.url).await?;
    match order.state().status {
        OrderStatus::Pending | OrderStatus::Invalid => Ok(None),
        _ => finish(&mut order, name, &key, client).await.map(Some),
    }
}

/// Takes an order whose name has been proved through the steps that it has left.
async fn finish(order: &mut Order, name: &str, key: &KeyPair, client: &Client) -> Outcome<String> {
    if order.state().status == OrderStatus::Ready {
        let mut fields = CertificateParams::new([name.into()])?;
        fields.distinguished_name = DistinguishedName::new();
        order.finalize_csr(fields.serialize_request(key)?.der()).await?;
    }
    wait_while(OrderStatus::Processing, order, client).await?;
    let chain = order.certificate().await?.ok_or("the authority has not issued it")?;
    Ok(format!("{}\n{}", chain.trim_end(), key.serialize_pem()))
}

/// Every authority and client takes P-256, and it signs a handshake far faster than P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

async fn prove(
    order: &mut Order,
    name: &str,
    by: Challenge,
    proofs: &Proofs,
    client: &Client,
) -> Outcome<()> {
    let (kind, port) = match by {
        Challenge::Http => (ChallengeType::Http01, 80),
        Challenge::TlsAlpn => (ChallengeType::TlsAlpn01, 443),
    };
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.ok_or("the order has no name")??;
    // An authority remembers a proof for a while.
    if authorization.status == AuthorizationStatus::Valid {
        return wait_while(OrderStatus::Pending, order, client).await;
    }
    let no_offer = || Unproved(format!("the authority offers no check on port {port}"));
    let mut challenge = authorization.challenge(kind).ok_or_else(no_offer)?;
    let _shown = proofs.show(proof(name, by, &challenge)?);
    challenge.set_ready().await?;
    wait_while(OrderStatus::Pending, order, client).await?;
    if order.state().status != OrderStatus::Invalid {
        return Ok(());
    }
    let why = why_unproved(order).await.map(|why| format!(": {why}")).unwrap_or_default();
    Err(Unproved(format!("the check on port {port} failed{why}")).into())
}

async fn why_unproved(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|it| it.error.as_ref()).map(ToString::to_string)
}

fn proof(name: &str, by: Challenge, challenge: &ChallengeHandle) -> Outcome<Proof> {
    let answer = challenge.key_authorization();
    if by == Challenge::Http {
        return Ok(Proof::Page { token: challenge.token.clone(), text: answer.as_str().into() });
    }
    let (mut fields, key) = (CertificateParams::new([name.into()])?, new_key()?);
    fields.custom_extensions = vec![CustomExtension::new_acme_identifier(answer.digest().as_ref())];
    Ok(Proof::Certificate(Identity::from_pem(
        fields.self_signed(&key)?.pem(),
        key.serialize_pem(),
    )?))
}

/// The client's own polling needs tokio's timers. A look that fails is repeated, since to give up
/// would take the proof away while the authority may be checking it.
async fn wait_while(status: OrderStatus, order: &mut Order, client: &Client) -> Outcome<()> {
    let (mut pause, mut failures) = (Duration::from_millis(100), 0);
    while order.state().status == status {
        time::sleep(pause.max(client.retry_after()).min(limits::LONGEST_POLL)).await;
        pause = limits::LONGEST_POLL.min(pause * 2);
        match order.refresh().await {
            Ok(_) => failures = 0,
            Err(error) if failures == limits::POLL_RETRIES || client.is_refusal(&error) => {
                return Err(error.into());
            }
            Err(_) => failures += 1,
        }
    }
    Ok(())
}
