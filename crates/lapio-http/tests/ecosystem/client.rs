//! The client against other people's servers.

use std::convert::Infallible;

use http_body_util::BodyExt;
use hyper::server::conn::{http1, http2};
use lapio::compat::{Executor, Io};
use lapio::net::TcpListener;
use lapio_http::{Body, Client, Headers, Method, Request};

use crate::noise;

#[test]
fn hyper_echoes_bodies_and_trailers_in_both_versions() {
    let echo = hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
        let response = http::Response::builder().header("Trailer", "sum");
        Ok::<_, Infallible>(response.body(request.into_body().boxed()).unwrap())
    });
    for scheme in ["http", "h2c"] {
        lapio::run(async {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("{scheme}://{}", listener.local_addr().unwrap());
            lapio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    let mut narrow = http2::Builder::new(Executor::current());
                    narrow
                        .max_concurrent_streams(3)
                        .initial_stream_window_size(70_000)
                        .header_table_size(0);
                    match scheme {
                        "http" => lapio::spawn(
                            http1::Builder::new().serve_connection(Io::from(stream), echo),
                        ),
                        _ => lapio::spawn(narrow.serve_connection(Io::from(stream), echo)),
                    };
                }
            });
            let client = Client::new();
            let calls = [0, 1, 100, 16_384, 16_385, 60_000, 2 << 20].map(|len| {
                let mut trailers = Headers::new();
                trailers.append("sum", "1");
                let request = Request::new(Method::POST, &url).with_header("Trailer", "sum");
                let body = Body::from(noise(len)).with_trailers(trailers);
                (len, client.send(request.with_header("TE", "trailers").with_body(body)))
            });
            for (len, call) in calls {
                let mut response = call.await.unwrap();
                assert!(response.body().read_all().await.unwrap() == noise(len)[..]);
                assert_eq!(response.body().trailers().unwrap().get("sum"), Some(&b"1"[..]));
            }
        });
    }
}

#[cfg(target_os = "linux")]
mod programs {
    use std::os::unix::fs::PermissionsExt;
    use std::process::{Child, Command, Stdio};
    use std::sync::Arc;
    use std::time::Duration;

    use lapio::tls::Trust;
    use lapio_http::ClientConfig;

    use super::*;

    const NGINX: &str = "daemon off; master_process off; pid DIR/pid; error_log stderr; events {}
        http {
            access_log off; client_body_temp_path DIR/tmp; keepalive_requests 20;
            types { text/html html; } gzip on;
            server {
                listen 127.0.0.1:PLAIN; listen 127.0.0.1:H2C http2; listen 127.0.0.1:TLS ssl http2;
                listen unix:DIR/socket; ssl_certificate DIR/cert; ssl_certificate_key DIR/key;
                root DIR/site; absolute_redirect off;
            }
        }";
    const H2O: &str = "listen: {host: 127.0.0.1, port: PLAIN}
listen: {host: 127.0.0.1, port: H2C}
listen: {type: unix, port: DIR/socket, permission: 666}
listen: {host: 127.0.0.1, port: TLS, ssl: {certificate-file: DIR/cert, key-file: DIR/key, ocsp-update-interval: 0}}
num-threads: 1
compress: ON
hosts: {default: {paths: {/: {file.dir: DIR/site}}}}
";

    struct Running(Child);

    impl Drop for Running {
        fn drop(&mut self) {
            let _ = (self.0.kill(), self.0.wait());
        }
    }

    fn check(program: &str, settings: &str) {
        let folder = tempfile::tempdir().unwrap();
        let (path, page) = (|name| folder.path().join(name), "words ".repeat(50_000));
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let listeners = [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
        let [plain, h2c, tls] = listeners.map(|it| it.local_addr().unwrap().port().to_string());
        let settings = settings.replace("PLAIN", &plain).replace("H2C", &h2c).replace("TLS", &tls);
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        std::fs::create_dir_all(path("site/folder")).unwrap();
        for (name, content) in [
            ("settings", settings.replace("DIR", folder.path().to_str().unwrap()).into_bytes()),
            ("cert", issued.cert.pem().into()),
            ("key", issued.signing_key.serialize_pem().into()),
            ("site/small", noise(1000)),
            ("site/large", noise(9 << 20)),
            ("site/folder/index.html", page.clone().into()),
        ] {
            std::fs::write(path(name), content).unwrap();
        }
        let mut command = Command::new(program);
        let _server =
            Running(command.arg("-c").arg(path("settings")).stderr(Stdio::null()).spawn().unwrap());
        let (mut trusting, mut local) = (ClientConfig::default(), ClientConfig::default());
        trusting.tls =
            Some(Arc::new(Trust::from_pem(issued.cert.pem()).unwrap().client_config(None)));
        local.unix_socket = Some(path("socket"));
        let cases = [
            ("http", plain, &trusting),
            ("h2c", h2c, &trusting),
            ("https", tls, &trusting),
            ("http", "1".into(), &local),
        ];
        for (scheme, port, config) in cases {
            let (client, url) = (Client::with_config(config.clone()), |name| {
                format!("{scheme}://127.0.0.1:{port}/{name}")
            });
            let checks = async {
                while client.get(&url("small")).await.is_err() {
                    lapio::time::sleep(Duration::from_millis(10)).await;
                }
                // nginx ends a connection in the middle of these.
                for call in (0..50).map(|_| client.get(&url("small"))).collect::<Vec<_>>() {
                    assert!(call.await?.body().read_all().await? == noise(1000)[..]);
                }
                assert!(
                    client.get(&url("large")).await?.body().read_all().await? == noise(9 << 20)[..]
                );
                let mut head = client.send(Request::new(Method::HEAD, &url("small"))).await?;
                assert_eq!(head.headers().get("content-length"), Some(&b"1000"[..]));
                assert!(
                    head.body().read_all().await?.is_empty()
                        && head.headers().get("date").is_some()
                );
                let mut redirected = client.get(&url("folder")).await?;
                assert_eq!(redirected.body().remaining().is_none(), cfg!(feature = "compress"));
                assert!(redirected.body().read_all().await? == page.as_bytes()[..]);
                assert_eq!(client.post(&url("small"), "a/b", noise(200_000)).await?.status(), 405);
                assert_eq!(client.get(&url("absent")).await?.status(), 404);
                std::io::Result::Ok(())
            };
            let outcome =
                lapio::run(async { lapio::time::timeout(Duration::from_secs(60), checks).await });
            outcome.unwrap().unwrap_or_else(|error| panic!("{scheme} {port}: {error}"));
        }
    }

    #[test]
    #[ignore = "needs nginx"]
    fn nginx_answers_in_every_version_and_on_a_unix_socket() {
        check("nginx", NGINX);
    }

    #[test]
    #[ignore = "needs h2o"]
    fn h2o_answers_in_every_version_and_on_a_unix_socket() {
        check("h2o", H2O);
    }
}
