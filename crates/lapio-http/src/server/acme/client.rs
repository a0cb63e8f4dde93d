//! Carries the ACME client's requests, on the connections that the proxy uses.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use instant_acme::{BodyWrapper, BytesResponse, Error, HttpClient};
use lapio::time;
use lapio::tls::rustls::ClientConfig;
use tokio::sync::oneshot;

use super::plan::authority_of;
use crate::conn::upstream;
use crate::error::context;
use crate::limits::acme as limits;
use crate::message::{Body, Headers, Request};

#[derive(Clone)]
pub struct Client {
    tls: Arc<ClientConfig>,
    retry_after_seconds: Arc<AtomicU64>,
}

impl Client {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        Client { tls, retry_after_seconds: Arc::default() }
    }

    /// What the last response asked for.
    pub fn retry_after(&self) -> Duration {
        Duration::from_secs(self.retry_after_seconds.load(Relaxed))
    }

    async fn ask(&self, asked: http::Request<BodyWrapper<Bytes>>) -> io::Result<BytesResponse> {
        let (head, body) = asked.into_parts();
        let target = head.uri.path_and_query().map_or("/", |it| it.as_str());
        let mut request = Request::new(head.method, target);
        request.headers.append("Host", head.uri.authority().map_or("", |it| it.as_str()));
        head.headers.iter().for_each(|(name, value)| request.headers.append(name.as_str(), value));
        let Ok(body) = BodyExt::collect(body).await;
        request.body = body.to_bytes().into();

        let is_head = request.is_head();
        let response = upstream::fetch(authority_of(&head.uri)?, &self.tls, request).await?;
        self.retry_after_seconds.store(retry_after(&response.headers).unwrap_or(0), Relaxed);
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
        let mut body = if is_head { Body::empty() } else { response.body };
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

/// In seconds. The header gives those, or a date.
fn retry_after(headers: &Headers) -> Option<u64> {
    let text = str::from_utf8(headers.get("retry-after")?).ok()?;
    let until = || httpdate::parse_http_date(text).ok();
    let from_now = || Some(until()?.duration_since(time::system_time()).ok()?.as_secs());
    text.parse().ok().or_else(from_now)
}
