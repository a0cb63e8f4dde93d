//! Carries the ACME client's requests, on the connections that the proxy uses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{Account, AccountBuilder, BodyWrapper, BytesResponse, Error, HttpClient};
use lapio::time;
use lapio::tls::rustls::ClientConfig;
use tokio::sync::oneshot;

use super::Failure;
use super::plan::authority_of;
use crate::error::context;
use crate::limits::acme as limits;
use crate::message::{Headers, Request};

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// RFC 8555 §6.1 requires one.
const USER_AGENT: &str = concat!("lapio/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct Client {
    tls: Arc<ClientConfig>,
    retry_after_seconds: Arc<AtomicU64>,
    /// The last request's, or 0 if it got no response.
    status: Arc<AtomicU16>,
}

impl Client {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        Client { tls, retry_after_seconds: Arc::default(), status: Arc::default() }
    }

    pub fn builder(&self) -> AccountBuilder {
        Account::builder_with_http(Box::new(self.clone()))
    }

    pub async fn get_json(&self, url: &str) -> Outcome<serde_json::Value> {
        let request = http::Request::get(url).header("User-Agent", USER_AGENT);
        let mut response = self.request(request.body(BodyWrapper::default())?).await?;
        if !response.parts.status.is_success() {
            return Err(format!("{url}: it answered {}", response.parts.status).into());
        }
        let body = response.body.into_bytes().await.map_err(Error::Other)?;
        Ok(serde_json::from_slice(&body).map_err(|_| format!("{url}: the answer is not JSON"))?)
    }

    /// Whether the last request, which ended in `error`, would only fail again.
    pub fn is_refusal(&self, error: &(dyn std::error::Error + 'static)) -> bool {
        let is_stale_nonce = error.downcast_ref().is_some_and(|it| is_problem(it, "badNonce"));
        let status = self.status.load(Relaxed);
        (400..500).contains(&status) && ![408, 429].contains(&status) && !is_stale_nonce
    }

    pub fn failure(&self, error: &dyn std::error::Error) -> Failure {
        let cause = error.to_string().replace("API error", "the authority says");
        Failure { cause, retry_after: self.retry_after(), is_unproved: false }
    }

    /// What the last response asked for.
    pub fn retry_after(&self) -> Duration {
        Duration::from_secs(self.retry_after_seconds.load(Relaxed))
    }

    async fn ask(&self, asked: http::Request<BodyWrapper<Bytes>>) -> io::Result<BytesResponse> {
        let (head, body) = asked.into_parts();
        authority_of(&head.uri)?;
        let mut request = Request::new(head.method, &head.uri.to_string());
        head.headers.iter().for_each(|(name, value)| request.headers.append(name.as_str(), value));
        let Ok(body) = BodyExt::collect(body).await;
        request.body = body.to_bytes().into();

        self.status.store(0, Relaxed);
        let config = crate::client::ClientConfig {
            tls: Some(self.tls.clone()),
            connect_timeout: limits::REQUEST,
            redirects: 0,
            decompressed_bytes: 0,
            ..Default::default()
        };
        let response = crate::client::Client::with_config(config).send(request).await?;
        self.retry_after_seconds.store(retry_after(&response.headers).unwrap_or(0), Relaxed);
        self.status.store(response.status.as_u16(), Relaxed);
        let is_json = |kind: &[u8]| kind.windows(4).any(|it| it == b"json");
        if !response.status.is_success()
            && !response.headers.get("content-type").is_some_and(is_json)
        {
            return Err(io::Error::other(format!("it answered {}", response.status)));
        }
        let mut converted = http::Response::builder().status(response.status);
        for (name, value) in response.headers.iter() {
            converted = converted.header(name, value);
        }
        let (parts, ()) = converted.body(()).map_err(io::Error::other)?.into_parts();
        let mut body = response.body;
        body.set_limit(limits::RESPONSE_BYTES);
        let body = Bytes::copy_from_slice(&body.read_all().await?);
        Ok(BytesResponse { parts, body: Box::new(body) })
    }
}

impl HttpClient for Client {
    /// The future must be `Send`, and a socket is not, so a task does the work.
    fn request(
        &self,
        request: http::Request<BodyWrapper<Bytes>>,
    ) -> BoxFuture<'static, Result<BytesResponse, Error>> {
        let (client, (sender, receiver)) = (self.clone(), oneshot::channel());
        lapio::spawn(async move {
            let url = request.uri().clone();
            let answer = time::timeout(limits::REQUEST, client.ask(request)).await;
            let late = |_| io::Error::other(format!("it took over {:?}", limits::REQUEST));
            let _ = sender.send(answer.map_err(late).flatten().map_err(|it| context(url, it)));
        });
        Box::pin(async move {
            let answer = receiver.await.map_err(io::Error::other).flatten();
            answer.map_err(|error| Error::Other(error.into()))
        })
    }
}

/// Whether the authority has answered with this type of error (RFC 8555 §6.7).
pub fn is_problem(error: &Error, kind: &str) -> bool {
    let Error::Api(problem) = error else { return false };
    problem.r#type.as_ref().and_then(|it| it.strip_prefix("urn:ietf:params:acme:error:"))
        == Some(kind)
}

/// In seconds. The header gives those, or a date.
fn retry_after(headers: &Headers) -> Option<u64> {
    let text = str::from_utf8(headers.get("retry-after")?).ok()?;
    let until = || httpdate::parse_http_date(text).ok();
    let from_now = || Some(until()?.duration_since(time::system_time()).ok()?.as_secs());
    text.parse().ok().or_else(from_now)
}
