//! The routes, as in any axum application.

use crate::ledger::{Ledger, Order};
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::get;
use axum::{Json, Router};
use futures_util::stream;
use lapio::compat::on_this_thread;
use lapio_http::Client;
use send_wrapper::SendWrapper;
use serde::Deserialize;
use std::io;
use std::sync::Arc;
use std::time::Duration;

const PRICE_TIMEOUT: Duration = Duration::from_secs(3);

type Answer = Result<Json<Order>, (StatusCode, String)>;

/// Each loop has one.
struct App {
    ledger: Ledger,
    prices: String,
    /// axum demands `Send`, though it never leaves the loop.
    client: SendWrapper<Client>,
}

#[derive(Deserialize)]
struct Wish {
    item: String,
}

pub fn router(ledger: Ledger, prices: &str) -> Router {
    let app = App { ledger, prices: prices.to_owned(), client: SendWrapper::new(Client::new()) };
    Router::new()
        .route("/orders/{id}", get(show).post(place))
        .route("/events", get(events))
        .with_state(Arc::new(app))
}

async fn show(State(app): State<Arc<App>>, Path(id): Path<u64>) -> Answer {
    answer(app.ledger.get_or_add(id, None).await)
}

/// The client picks the id, so it may repeat a request whose answer it has missed.
async fn place(
    State(app): State<Arc<App>>,
    Path(id): Path<u64>,
    Json(Wish { item }): Json<Wish>,
) -> Answer {
    if item.is_empty() || !item.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Err((StatusCode::UNPROCESSABLE_ENTITY, "an item is letters and digits\n".into()));
    }
    let price = tokio::time::timeout(PRICE_TIMEOUT, on_this_thread(price_of(&app, &item))).await;
    let price = price.unwrap_or_else(|late| Err(late.into()));
    let price = price.map_err(|error| (StatusCode::BAD_GATEWAY, format!("no price: {error}\n")))?;
    answer(app.ledger.get_or_add(id, Some(Order { id, item, price })).await)
}

async fn price_of(app: &App, item: &str) -> io::Result<u64> {
    let mut response = app.client.get(&format!("{}/{item}", app.prices)).await?;
    if !response.status().is_success() {
        return Err(io::Error::other(response.status().to_string()));
    }
    Ok(serde_json::from_slice(&response.body().read_all().await?)?)
}

fn answer(found: io::Result<Option<Order>>) -> Answer {
    let found = found.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")))?;
    found.map(Json).ok_or((StatusCode::NOT_FOUND, "there is no such order\n".into()))
}

/// Each new order, whichever loop took it. A client that falls behind is cut off, and so can tell.
async fn events(State(app): State<Arc<App>>) -> impl IntoResponse {
    Sse::new(stream::unfold(app.ledger.subscribe(), async |mut orders| {
        let order = orders.recv().await.ok()?;
        Some((Event::default().json_data(order), orders))
    }))
}
