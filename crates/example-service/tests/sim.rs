//! The service that ships, with clients, crashes, signals and faults around it.
#![cfg(target_os = "linux")]

use example_service::{Order, Settings, run};
use lapio::server::Server;
use lapio::signal::Signal;
use lapio::sim::{self, Faults, Host, Main, Simulator};
use lapio::task::JoinSet;
use lapio::testing::sometimes;
use lapio::time::{sleep, timeout};
use lapio_http::{Client, Config, HttpServer, Request, Response};
use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// All but the two in which a disk lies.
const FAULTS: Faults = Faults::ALL.corrupted_blocks(0.0).misdirected_writes(0.0);
const SECOND: Duration = Duration::from_secs(1);
const CLIENTS: u64 = 3;
const ORDERS_EACH: u64 = 4;

/// Every order that a client was told of, in an answer or in an event.
type Told = Rc<RefCell<Vec<Order>>>;

fn orders_main() -> io::Result<()> {
    run(Settings {
        listen: "0.0.0.0:80".into(),
        log: "/orders".into(),
        prices: "http://prices".into(),
    })
}

/// No two prices are the same, so an order that was lost and placed again shows.
fn prices_main() -> io::Result<()> {
    let (http, price) =
        (lapio::run(HttpServer::open(Config::default()))?, Arc::new(AtomicU64::new(1)));
    http.run(Server::new().listen("0.0.0.0:80")?, || {
        let price = price.clone();
        async move |_: &mut Request| price.fetch_add(1, Ordering::Relaxed).to_string()
    })
}

async fn pause(most: Duration) {
    sleep(Duration::from_micros(sim::random(0..most.as_micros() as u64))).await;
}

/// Tries until there is an answer that is neither a timeout nor a failure. `None` is a 404.
async fn ask<F: Future<Output = io::Result<Response>>>(call: impl Fn() -> F) -> Option<Order> {
    let attempt = async || {
        let mut response = call().await?;
        match response.status().as_u16() {
            200 => Ok(Some(serde_json::from_slice(&response.body().read_all().await?).unwrap())),
            404 => Ok(None),
            408 | 502 | 503 => Err(io::Error::other("try again")),
            status => panic!("the answer was {status}"),
        }
    };
    loop {
        match timeout(20 * SECOND, attempt()).await {
            Ok(Ok(answer)) => return answer,
            _ => pause(SECOND).await,
        }
    }
}

async fn place_orders(number: u64, told: Told) {
    let client = Client::new();
    for id in number * ORDERS_EACH..(number + 1) * ORDERS_EACH {
        let (url, item) = (format!("http://orders/orders/{id}"), format!("item{id}"));
        let wish = format!(r#"{{"item": "{item}"}}"#);
        let order = ask(|| client.post(&url, "application/json", wish.clone())).await.unwrap();
        assert_eq!((order.id, &order.item), (id, &item));
        told.borrow_mut().push(order);
        pause(SECOND / 10).await;
    }
}

async fn listen_to_events(told: Told) {
    let (client, mut heard) = (Client::new(), Vec::new());
    loop {
        let (mut text, response) = (String::new(), client.get("http://orders/events").await);
        if let Ok(mut response) = response {
            while let Ok(Some(chunk)) = response.body().next().await {
                text += str::from_utf8(&chunk).unwrap();
                while let Some(end) = text.find("\n\n") {
                    let order: Order = serde_json::from_str(&text["data: ".len()..end]).unwrap();
                    assert!(!heard.contains(&order.id), "{order:?} was announced twice");
                    sometimes("an event arrives", true);
                    heard.push(order.id);
                    told.borrow_mut().push(order);
                    text.drain(..end + 2);
                }
            }
        }
        pause(SECOND).await;
    }
}

/// Starts the service again whenever it has ended, as a service manager would.
async fn supervise(host: Host) {
    loop {
        // SAFETY: the service blocks in no scoped thread-local.
        let end = host.spawn_main(unsafe { Main::new(orders_main) }).await;
        sometimes("the service stops gracefully", matches!(end, Some(Ok(()))));
        sometimes("the service stops at a disk error", matches!(end, Some(Err(_))));
        pause(SECOND / 10).await;
    }
}

async fn scenario() {
    let (orders, told) = (Host::new("orders"), Told::default());
    // SAFETY: it blocks in no scoped thread-local.
    Host::new("prices").spawn_main(unsafe { Main::new(prices_main) });
    lapio::spawn(supervise(orders));
    lapio::spawn(listen_to_events(told.clone()));
    let clients = JoinSet::from_iter((0..CLIENTS).map(|number| place_orders(number, told.clone())));
    for _ in 0..4 {
        pause([SECOND / 50, SECOND][sim::random(0..2) as usize]).await;
        match sim::random(0..4) {
            0 => orders.kill(),
            1 => orders.signal(Signal::Terminate),
            _ => orders.crash(),
        }
    }
    clients.join_all().await;

    sim::set_faults(Faults::NONE);
    orders.crash();
    let client = Client::new();
    for order in told.take() {
        let url = format!("http://orders/orders/{}", order.id);
        assert_eq!(ask(|| client.get(&url)).await, Some(order), "an order was lost");
    }
}

#[test]
fn no_order_that_anyone_was_told_of_is_lost_or_changed() {
    Simulator::new().faults(FAULTS).must_reach("an event arrives").check(0..100, scenario);
}
