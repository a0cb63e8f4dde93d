//! The account. Its key is all that is kept of it, since the authority finds it by that.

use instant_acme::{Account, Error, Key, NewAccount};
use lapio::tls::rustls::pki_types::pem::PemObject;
use lapio::tls::rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use rcgen::KeyPair;

use super::Plan;
use super::client::{Client, Outcome, is_problem};

pub async fn sign_in(plan: &Plan, client: &Client) -> Outcome<Account> {
    let Some(pem) = plan.store.account_key().await? else { return create(plan, client).await };
    let key = || parse_key(&pem).ok_or_else(|| plan.store.damaged_account_key());
    let server = || plan.server.to_string();
    let account = match client.builder().from_key(key()?, server()).await {
        // The library sends no contact with a key that it is given. If the authority insists on
        // one, the key is replaced: it stands for no account.
        Err(error) if is_problem(&error, "accountDoesNotExist") => {
            match client.builder().create_from_key(key()?, server()).await {
                Err(error @ Error::Api(_))
                    if plan.contact.is_some() && client.is_refusal(&error) =>
                {
                    return create(plan, client).await;
                }
                made => made?.0,
            }
        }
        found => found?.0,
    };
    if let Some(contact) = &plan.contact {
        account.update_contacts(&[contact]).await?;
    }
    Ok(account)
}

async fn create(plan: &Plan, client: &Client) -> Outcome<Account> {
    let contact = plan.contact.as_deref();
    let new = NewAccount {
        contact: contact.as_slice(),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let (account, made) = client.builder().create(&new, plan.server.to_string(), None).await?;
    plan.store.save_account_key(KeyPair::try_from(made.private_key())?.serialize_pem()).await;
    Ok(account)
}

fn parse_key(pem: &[u8]) -> Option<(Key, PrivateKeyDer<'static>)> {
    let der = PrivatePkcs8KeyDer::from_pem_slice(pem).ok()?;
    Some((Key::from_pkcs8_der(der.clone_key()).ok()?, der.into()))
}
