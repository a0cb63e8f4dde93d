//! Backends that log in a connection, and not a request.

use super::*;

const CHALLENGE: &str =
    "HTTP/1.1 401 No\r\nWWW-Authenticate: NTLM c2Vjb25k\r\nContent-Length: 0\r\n\r\n";

fn login(credentials: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: a\r\nAuthorization: {credentials}\r\n\r\n")
}

#[test]
fn a_connection_that_has_logged_in_stays_with_its_client_and_ends_with_it() {
    for credentials in ["NTLM YQ==", "negotiate YQ==", "Basic YQ==\r\nAuthorization: NTLM YQ=="] {
        simulate(async || {
            let ((listener, url), (other, other_url)) = (listen(), listen());
            let ann = proxy(settings(&[&url, &other_url])).await;
            drop(ann.send(login(credentials)));
            let (private, _) = accept(&listener).await;
            drop(private.send(OK));
            assert_eq!(status(&ann).await, 200);
            let stranger = TcpStream::connect(ann.peer_addr().unwrap()).await.unwrap();
            for backend in [&other, &listener] {
                drop(stranger.send(GET));
                drop(accept(backend).await.0.send(OK));
                assert_eq!(status(&stranger).await, 200);
            }
            // Neither the other backend's turn nor a long pause logs her out.
            for _ in 0..2 {
                sleep(Duration::from_secs(30)).await;
                drop(ann.send(GET));
                head(&private).await;
                drop(private.send(OK));
                assert_eq!(status(&ann).await, 200);
            }
            drop(ann);
            assert_eq!(timeout(Duration::from_secs(1), rest(&private)).await.unwrap().0, "");
        });
    }
}

#[test]
fn where_users_share_a_connection_a_login_lasts_for_one_request() {
    for (version, relay) in [(Version::HTTP_2, None), (Version::HTTP_11, Some([10, 0, 0, 1]))] {
        simulate(async || {
            let (listener, url) = listen();
            let upstream =
                Upstream::new(Arc::new(Backends::open(settings(&[&url])).await.unwrap()));
            let request = Request { version, relay: relay.map(Into::into), ..Request::default() };
            let request = RefCell::new(Some(request));
            let ask = async |user: u8, credentials: Option<&str>| {
                let mut own = request.take().unwrap();
                own.peer = ([192, 0, 2, user], 0).into();
                own.headers.clear();
                credentials.iter().for_each(|it| own.headers.append("Authorization", it));
                upstream.handle(&mut own).await;
                request.replace(Some(own));
            };
            let answer_anew = async |answer: &'static str| {
                let (backend, _) = accept(&listener).await;
                drop(backend.send(answer));
                backend
            };
            let ((), private) = join(ask(1, Some("NTLM Zmlyc3Q=")), answer_anew(CHALLENGE)).await;
            join(ask(1, None), answer_anew("HTTP/1.0 204 \r\n\r\n")).await;
            join(ask(2, Some("NTLM Zmlyc3Q=")), answer_anew(OK)).await;
            join(ask(1, Some("NTLM dGhpcmQ=")), async {
                assert!(head(&private).await.contains("dGhpcmQ="));
                drop(private.send(OK));
            })
            .await;
            assert_eq!(timeout(Duration::from_secs(1), rest(&private)).await.unwrap().0, "");
        });
    }
}
