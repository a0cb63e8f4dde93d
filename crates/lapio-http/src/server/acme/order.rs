//! One order, from the account to the certificate.

use std::error::Error;
use std::time::Duration;

use instant_acme::{
    Account, AuthorizationStatus, ChallengeHandle, ChallengeType, Identifier, Key, NewOrder, Order,
    OrderStatus,
};
use lapio::time;
use lapio::tls::Identity;
use lapio::tls::rustls::pki_types::PrivatePkcs8KeyDer;
use lapio::tls::rustls::pki_types::pem::PemObject;
use rcgen::{CertificateParams, CustomExtension, DistinguishedName, KeyPair};

use super::client::Client;
use super::schedule::Challenge;
use super::{Failure, Plan};
use crate::handlers::proofs::{Proof, Proofs};
use crate::limits::acme as limits;

pub const IS_BUILT: bool = true;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Gives the chain and its new key, as PEM.
pub async fn place(
    plan: &Plan,
    name: &str,
    challenge: Challenge,
    proofs: &Proofs,
) -> Result<String, Failure> {
    let client = Client::new(plan.tls.clone());
    let ordering = async {
        let account = sign_in(plan, &client).await?;
        let mut order = account.new_order(&NewOrder::new(&[Identifier::Dns(name.into())])).await?;
        prove(&mut order, name, challenge, proofs, &client).await?;
        let (mut fields, key) = (CertificateParams::new([name.into()])?, new_key()?);
        fields.distinguished_name = DistinguishedName::new();
        order.finalize_csr(fields.serialize_request(&key)?.der()).await?;
        wait_while(OrderStatus::Processing, &mut order, &client).await?;
        let chain = order.certificate().await?.ok_or("the authority has not issued it")?;
        Outcome::Ok(format!("{}\n{}", chain.trim_end(), key.serialize_pem()))
    };
    let failure = |error: Box<dyn Error>| Failure {
        cause: error.to_string().replace("API error", "the authority says"),
        retry_after: client.retry_after(),
    };
    ordering.await.map_err(failure)
}

/// Every authority and client takes P-256, and it signs a handshake far faster than P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// The key is all that is kept of an account: the authority finds the account by it, or makes one.
async fn sign_in(plan: &Plan, client: &Client) -> Outcome<Account> {
    let pem = match plan.store.account_key().await? {
        Some(pem) => pem,
        None => {
            let pem = new_key()?.serialize_pem();
            plan.store.save_account_key(pem.clone()).await?;
            pem.into()
        }
    };
    let der = PrivatePkcs8KeyDer::from_pem_slice(&pem).ok();
    let key = der.and_then(|der| Some((Key::from_pkcs8_der(der.clone_key()).ok()?, der.into())));
    let key = key.ok_or_else(|| plan.store.damaged_account_key())?;
    let builder = Account::builder_with_http(Box::new(client.clone()));
    let (account, _) = builder.create_from_key(key, plan.server.to_string()).await?;
    if let Some(contact) = &plan.contact {
        account.update_contacts(&[contact]).await?;
    }
    Ok(account)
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
    let no_offer = || format!("the authority offers no check on port {port}");
    let mut challenge = authorization.challenge(kind).ok_or_else(no_offer)?;
    let _shown = proofs.show(proof(name, by, &challenge)?);
    challenge.set_ready().await?;
    wait_while(OrderStatus::Pending, order, client).await?;
    if order.state().status != OrderStatus::Invalid {
        return Ok(());
    }
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await.ok_or("the order has no name")??;
    let problem = authorization.refresh().await?.challenges.iter().find_map(|it| it.error.clone());
    let why = problem.map(|problem| format!(": {problem}")).unwrap_or_default();
    Err(format!("the check on port {port} failed{why}").into())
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

/// The client's own polling needs tokio's timers.
async fn wait_while(status: OrderStatus, order: &mut Order, client: &Client) -> Outcome<()> {
    let mut pause = Duration::from_millis(100);
    while order.state().status == status {
        time::sleep(pause.max(client.retry_after()).min(limits::LONGEST_POLL)).await;
        pause = limits::LONGEST_POLL.min(pause * 2);
        order.refresh().await?;
    }
    Ok(())
}
