//! How the proxy chooses among its backends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use lapio::sim::{Host, Simulator};
use lapio::time::sleep;
use lapio_http::config::Balance;
use lapio_http::{Client, Request, Response, StatusCode};

use crate::calls::{SECOND, start, start_proxy, text};

/// It answers with its name, and takes half a minute over `/slow`.
async fn named(name: &'static str) -> Host {
    start(name, async move |request: &mut Request| {
        sleep(if request.path() == "/slow" { 30 * SECOND } else { SECOND / 100 }).await;
        name
    })
    .await
}

async fn answers(count: usize) -> String {
    let (client, mut names) = (Client::new(), String::new());
    for _ in 0..count {
        names += &text(client.get("http://proxy").await).await;
    }
    names
}

#[test]
fn a_heavy_backends_turns_are_spread_among_the_others() {
    Simulator::new().check(0..1, async || {
        for name in ["a", "b", "c"] {
            named(name).await;
        }
        start_proxy(&["http://a weight=3", "h2c://b", "http://c"], |_| {}).await;
        assert_eq!(answers(10).await, "abacaabaca");
    });
}

#[test]
fn a_busy_backend_is_passed_over_where_the_fewest_requests_decide() {
    Simulator::new().check(0..3, async || {
        named("a").await;
        named("b").await;
        start_proxy(&["http://a", "http://b"], |it| it.balance = Balance::LeastRequests).await;
        let slow = Client::new().get("http://proxy/slow");
        sleep(SECOND).await;
        assert_eq!(answers(4).await, "bbbb");
        assert_eq!(text(slow.await).await, "a");
        assert_eq!(answers(4).await.matches('a').count(), 2);
    });
}

#[test]
fn a_client_keeps_its_backend_unless_that_one_goes_down() {
    Simulator::new().check(0..1, async || {
        let lost = (named("a").await, named("b").await, named("c").await).0;
        start_proxy(&["http://a", "http://b", "http://c"], |it| it.balance = Balance::Client).await;
        let clients: Vec<_> = (0..24).map(|number| Host::new(&format!("user{number}"))).collect();
        let survey = async || {
            let mut chosen = String::new();
            for client in &clients {
                let names = client.spawn(async || answers(3).await).await.unwrap();
                assert_eq!(names, names[..1].repeat(3));
                chosen += &names[..1];
            }
            chosen
        };
        let before = survey().await;
        assert!(['a', 'b', 'c'].iter().all(|&name| before.contains(name)), "{before}");
        lost.kill();
        let after = survey().await;
        assert!(before.chars().zip(after.chars()).all(|(old, new)| (old == new) == (old != 'a')));
    });
}

#[test]
fn a_backend_that_fails_its_health_check_gets_no_requests_until_it_passes() {
    Simulator::new().check(0..3, async || {
        let state = Arc::new((AtomicBool::new(true), AtomicU32::new(0)));
        let own = state.clone();
        start("a", async move |request: &mut Request| {
            let is_check = request.target() == "/health?full";
            own.1.fetch_add(is_check.into(), Relaxed);
            let is_well = own.0.load(Relaxed) || !is_check;
            Response::from("a").with_status(if is_well {
                StatusCode::OK
            } else {
                StatusCode::NOT_FOUND
            })
        })
        .await;
        named("b").await;
        start_proxy(&["http://a", "http://b"], |it| it.health_check = Some("/health?full".into()))
            .await;
        for (is_well, seconds, expected) in
            [(true, 1, 2), (false, 5, 2), (false, 5, 0), (true, 5, 2)]
        {
            state.0.store(is_well, Relaxed);
            sleep(seconds * SECOND).await;
            assert_eq!(answers(4).await.matches('a').count(), expected);
        }
        assert_eq!(state.1.load(Relaxed), 4);
    });
}
