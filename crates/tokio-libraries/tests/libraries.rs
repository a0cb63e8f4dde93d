//! Unmodified libraries of tokio's under `host_tokio`, against the real servers that they talk to.

use axum::Router;
use axum::routing::get;
use lapio::compat::on_this_thread;
use lapio::runtime::{Backend, Builder};
use lapio::server::Server;
use lapio::time::{sleep, timeout};
use lapio_http::tower::from_service;
use lapio_http::{Config, HttpServer};
use redis::AsyncCommands;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `test` on a loop that hosts tokio, for each backend that works here.
fn each_loop(test: impl AsyncFn(Builder) -> Result + Sync) {
    for &backend in Backend::ALL.iter().filter(|backend| backend.probe().is_ok()) {
        let settings = Builder::new().backend(backend).host_tokio();
        let body = || {
            settings.init().unwrap();
            lapio::run(timeout(PATIENCE, test(settings.clone()))).expect("it is stuck").unwrap();
        };
        thread::scope(|scope| scope.spawn(body).join()).unwrap_or_else(|_| panic!("on {backend}"));
    }
}

fn free_port() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
}

/// A server that is killed when this is dropped.
struct Running(Child);

impl Running {
    fn start(command: &mut Command) -> Running {
        Running(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Unlike `SIGKILL`, this lets PostgreSQL give its shared memory back.
        drop(Command::new("kill").args(["-INT", &self.0.id().to_string()]).status());
        drop(self.0.wait());
    }
}

async fn until_it_answers<T, E>(connect: impl AsyncFn() -> std::result::Result<T, E>) -> T {
    loop {
        match connect().await {
            Ok(connection) => return connection,
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
}

async fn manifest() -> String {
    on_this_thread(async { lapio::fs::read_to_string("Cargo.toml").await }).await.unwrap()
}

#[test]
fn reqwest_calls_axums_own_server_whose_handler_reads_a_file() {
    each_loop(async |_| {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, Router::new().route("/", get(manifest))).into_future());
        let client = reqwest::Client::builder().no_proxy().build()?;
        assert_eq!(client.get(url).send().await?.text().await?, fs::read_to_string("Cargo.toml")?);
        Ok(())
    });
}

#[test]
fn tonic_serves_and_calls_with_a_stream() {
    use tonic_health::ServingStatus::{NotServing, Serving};
    use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
    each_loop(async |_| {
        let (reporter, service) = tonic_health::server::health_reporter();
        let incoming = tonic::transport::server::TcpIncoming::bind("127.0.0.1:0".parse()?)?;
        let url = format!("http://{}", incoming.local_addr()?);
        tokio::spawn(
            tonic::transport::Server::builder().add_service(service).serve_with_incoming(incoming),
        );
        let mut client = HealthClient::new(tonic::transport::Endpoint::new(url)?.connect().await?);
        let mut changes = client.watch(HealthCheckRequest::default()).await?.into_inner();
        assert_eq!(changes.message().await?.unwrap().status(), Serving.into());
        reporter.set_service_status("", NotServing).await;
        assert_eq!(changes.message().await?.unwrap().status(), NotServing.into());
        Ok(())
    });
}

#[test]
#[ignore = "needs redis-server"]
fn axum_on_lapios_server_counts_in_redis_from_each_loop() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let mut command = Command::new("redis-server");
    command
        .args(["--bind", "127.0.0.1", "--port", &port, "--save", "", "--dir"])
        .arg(folder.path());
    let _redis = Running::start(&mut command);
    let redis = redis::Client::open(format!("redis://127.0.0.1:{port}")).unwrap();
    each_loop(async |settings| {
        let mut own = until_it_answers(|| redis.get_multiplexed_async_connection()).await;
        own.set::<_, _, ()>("visits", 0).await?;
        let redis = redis.clone();
        let visit = async move || {
            let mut connection = redis.get_multiplexed_async_connection().await.unwrap();
            connection.incr::<_, _, u64>("visits", 1).await.unwrap();
            manifest().await
        };
        let server = Server::new().runtime(settings).loops(2).listen("127.0.0.1:0")?;
        let (url, http) = (
            format!("http://{}/", server.local_addrs()[0]),
            HttpServer::open(Config::default()).await?,
        );
        let (serving, router) = (http.clone(), Router::new().route("/", get(visit)));
        let running =
            lapio::spawn_blocking(move || serving.run(server, || from_service(router.clone())));

        let client = reqwest::Client::builder().no_proxy().build()?;
        let visits = Vec::from_iter((0..50).map(|_| tokio::spawn(client.get(&url).send())));
        for visit in visits {
            assert_eq!(visit.await??.text().await?, fs::read_to_string("Cargo.toml")?);
        }
        assert_eq!(own.get::<_, u64>("visits").await?, 50);
        http.stop(Duration::ZERO);
        Ok(running.await??)
    });
}

/// One of Debian's PostgreSQL programs, which refuse to run as root.
#[cfg(unix)]
fn postgres(program: &str, folder: &Path) -> Command {
    use std::os::unix::{fs::MetadataExt, process::CommandExt};
    const NOBODY: u32 = 65_534;
    let versions = fs::read_dir("/usr/lib/postgresql").unwrap().map(|entry| entry.unwrap().path());
    let newest: PathBuf = versions.max().unwrap();
    let mut command = Command::new(newest.join("bin").join(program));
    if [0, NOBODY].contains(&folder.metadata().unwrap().uid()) {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).args(["-D", "data"]);
    command
}

#[cfg(unix)]
#[test]
#[ignore = "needs postgresql"]
fn tokio_postgres_stores_a_file_from_lapios_tasks() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let made = postgres("initdb", folder.path())
        .args(["-U", "test", "-A", "trust", "-N"])
        .output()
        .unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    let _postgres = Running::start(postgres("postgres", folder.path()).args([
        "-h",
        "127.0.0.1",
        "-k",
        "",
        "-p",
        &port,
    ]));
    each_loop(async |_| {
        let address = format!("host=127.0.0.1 port={port} user=test dbname=postgres");
        let (client, connection) =
            until_it_answers(|| tokio_postgres::connect(&address, tokio_postgres::NoTls)).await;
        tokio::spawn(connection);
        client.batch_execute("create temporary table files (content text)").await?;
        let client = std::rc::Rc::new(client);
        let insert = |_| {
            let client = client.clone();
            async move {
                client.execute("insert into files values ($1)", &[&manifest().await]).await.unwrap()
            }
        };
        assert_eq!(
            lapio::task::JoinSet::from_iter((0..200).map(insert)).join_all().await,
            [1; 200]
        );
        let same = client
            .query_one("select count(*) from files where content = $1", &[&manifest().await])
            .await?;
        assert_eq!(same.get::<_, i64>(0), 200);
        Ok(())
    });
}
