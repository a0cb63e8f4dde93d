//! The manual's recipes, each before the real program.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const DJANGO: &str = r#"
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, HttpResponseForbidden
from django.urls import path

def report(request):
    if request.GET.get("key") != "1":
        return HttpResponseForbidden("no")
    return HttpResponse(content_type="application/pdf", headers={"X-Accel-Redirect": "/protected/report.pdf"})

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test",
                   MIDDLEWARE=["django.middleware.common.CommonMiddleware"])
urlpatterns = [path("report", report), path("", lambda request: HttpResponse("home"))]
application = get_wsgi_application()
"#;

struct Application(Child);

impl Application {
    fn start(site: &Site, program: &str, arguments: &[&str]) -> Application {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(site.path("")).stdout(Stdio::null());
        Application(command.stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        let _ = (kill_process(Pid::from_child(&self.0), Signal::TERM), self.0.wait());
    }
}

fn serve(site: &Site, heading: &str, addresses: [&str; 2]) -> Server {
    Server::start(&mut site.configure(&recipe(heading, addresses)))
}

/// The recipe under `heading`, with its backend at another address.
fn recipe(heading: &str, [usual, address]: [&str; 2]) -> String {
    let page = include_str!("../../../../docs/serve/recipes.md");
    let (_, rest) = page.split_once(&format!("## {heading}\n")).unwrap();
    let recipe = rest.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(recipe.contains(usual));
    recipe.replace(usual, address)
}

fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[test]
#[ignore = "needs gunicorn and python3-django"]
fn django_has_static_files_and_a_protected_download() {
    let site = Site::new(&[("app.py", DJANGO), ("../staticfiles/site.css", "b {}")]);
    site.write("../uploads/report.pdf", pattern(300_000));
    let socket = format!("unix:{}", site.beside("app.sock"));
    let _django = Application::start(&site, "gunicorn", &["--bind", &socket, "app"]);
    let server = serve(&site, "Django", ["unix:/run/gunicorn.sock", &socket]);
    eventually("Django answers", || server.http1().get("/").status == 200);
    for client in server.clients() {
        client.get("/static/site.css").assert(200, "b {}");
        client.get("/report").assert(403, "no");
        assert_eq!(client.get("/protected/report.pdf").status, 404);
        let report = client.get("/report?key=1");
        report.assert(200, pattern(300_000));
        assert_eq!(report.header("content-type"), "application/pdf");
        client.get_with("/report?key=1", &[("Range", "bytes=8-15")]).assert(206, &pattern(16)[8..]);
    }
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_works_under_a_sub_path() {
    let (site, address) = (Site::new(&[("empty.yml", "")]), free_address());
    let flags = format!(
        "--config.file=empty.yml --storage.tsdb.path=data --web.listen-address={address} \
         --web.external-url=https://example.com/prometheus/ --web.route-prefix=/"
    );
    let _prometheus = Application::start(&site, "prometheus", &Vec::from_iter(flags.split(' ')));
    let server = serve(&site, "An application under a sub-path", ["127.0.0.1:9090", &address]);
    eventually("it is ready", || server.http1().get("/prometheus/-/ready").status == 200);
    for client in server.clients() {
        let sum = client.get("/prometheus/api/v1/query?query=20%2B22").text();
        assert!(sum.contains(r#""42""#), "{sum}");
        let (status, first_page) = client.get("/prometheus").location();
        assert!(status == 302 && first_page.starts_with("/prometheus/"), "{first_page}");
        assert_eq!(client.get("/api/v1/query?query=1").status, 404);
    }
}

#[test]
#[ignore = "needs docker-registry, curl and skopeo"]
fn a_docker_registry_takes_a_layer_from_its_users_and_gives_it_back() {
    let (site, address) = (Site::new(&[("../users", USER)]), free_address());
    let storage = format!("storage: {{filesystem: {{rootdirectory: {}}}}}", site.beside("data"));
    site.write("registry.yml", format!("version: 0.1\n{storage}\nhttp: {{addr: '{address}'}}\n"));
    let _registry = Application::start(&site, "docker-registry", &["serve", "registry.yml"]);
    let server = serve(&site, "A Docker registry", ["127.0.0.1:5000", &address]);
    let client = server.http1().naming("registry.test");
    eventually("it answers", || client.get_with("/v2/", &[LOGIN]).status == 200);
    let challenge = client.get("/v2/");
    assert!(challenge.header("www-authenticate").starts_with(r#"Basic realm="Registry""#));
    for reply in [challenge, client.get_with("/v2/", &[LOGIN])] {
        assert_eq!(reply.header("docker-distribution-api-version"), "registry/2.0");
    }

    let (layer, file) = (pattern(3 << 20), site.beside("layer"));
    std::fs::write(&file, &layer).unwrap();
    let digest = format!("sha256:{}", &run("sha256sum", &[&file])[..64]);
    let (status, upload) = client.request("POST", "/v2/app/blobs/uploads/", &[LOGIN]).location();
    assert_eq!(status, 202);
    let upload = upload.strip_prefix("http://registry.test").unwrap();
    let url = format!("http://{}{upload}&digest={digest}", server.addresses[0]);
    run("sh", &["-c", r#"cat "$0" | curl -sSf --noproxy '*' -u a:b -T - "$1""#, &file, &url]);
    server.http2().get_with(&format!("/v2/app/blobs/{digest}"), &[LOGIN]).assert(200, &layer);

    // A real client pushes an image that has this layer, and pulls it again.
    let blob = |name: &str, kind: &str| {
        let (path, sum) = (site.beside(name), run("sha256sum", &[&site.beside(name)]));
        site.write(format!("../pushed/{}", &sum[..64]), std::fs::read(&path).unwrap());
        let (kind, size) =
            (format!("application/vnd.oci.image.{kind}"), std::fs::metadata(path).unwrap().len());
        format!(r#"{{"mediaType":"{kind}","digest":"sha256:{}","size":{size}}}"#, &sum[..64])
    };
    site.write(
        "../config",
        format!(r#"{{"os":"linux","rootfs":{{"type":"layers","diff_ids":["{digest}"]}}}}"#),
    );
    let (config, layers) = (blob("config", "config.v1+json"), blob("layer", "layer.v1.tar"));
    site.write(
        "../pushed/manifest.json",
        format!(r#"{{"schemaVersion":2,"config":{config},"layers":[{layers}]}}"#),
    );
    site.write("../pushed/version", "Directory Transport Version: 1.1\n");
    let script = r#"export NO_PROXY='*'; image=docker://$1/image:1
        skopeo --insecure-policy copy --dest-tls-verify=false --dest-creds=a:b "dir:$0/pushed" $image &&
        skopeo --insecure-policy copy --src-tls-verify=false --src-creds=a:b --dest-decompress $image "dir:$0/pulled""#;
    run("sh", &["-c", script, &site.beside(""), &server.addresses[0].to_string()]);
    assert!(std::fs::read(site.beside(&format!("pulled/{}", &digest[7..]))).unwrap() == layer);
}

#[test]
#[ignore = "needs oauth2-proxy and curl"]
fn oauth2_proxy_logs_a_user_in_and_names_them_to_the_backend() {
    let (site, address) = (Site::new(&[("users", USER)]), free_address());
    // Its form for a password file stands in for a provider.
    let flags = format!(
        "--http-address={address} --reverse-proxy --set-xauthrequest --upstream=static://202 \
         --htpasswd-file=users --client-id=a --client-secret=b --email-domain=* \
         --cookie-secret=0123456789abcdef --cookie-secure=false"
    );
    let _service = Application::start(&site, "oauth2-proxy", &Vec::from_iter(flags.split(' ')));
    let recipe = recipe("oauth2-proxy", ["127.0.0.1:4180", &address]);
    let recipe = recipe.replace("http://127.0.0.1:3000", &echoing_backend());
    let server = Server::start(&mut site.configure(&recipe));
    eventually("it answers", || server.http1().get("/oauth2/sign_in").status == 200);
    let forged = ("X-Auth-Request-User", "forged");
    let stranger = server.http1().naming("app.test").get_with("/page?a=1", &[BROWSER, forged]);
    assert_eq!(stranger.status, 403);
    assert!(stranger.text().contains(r#"name="rd" value="/page?a=1""#), "{}", stranger.text());

    let (jar, url) =
        (site.beside("cookies"), format!("http://{}/oauth2/sign_in", server.addresses[0]));
    let log_in = |form| {
        run(
            "curl",
            &[
                "-sL",
                "--noproxy",
                "*",
                "-c",
                &jar,
                "-H",
                "X-Auth-Request-User: forged",
                "-d",
                form,
                &url,
            ],
        )
    };
    assert!(!log_in("username=a&password=wrong&rd=/page").starts_with("GET "));
    let asked = log_in("username=a&password=b&rd=/page");
    assert!(
        asked.starts_with("GET /page ") && asked.contains("X-Auth-Request-User: a\r"),
        "{asked}"
    );
    assert!(!asked.contains("forged"), "{asked}");
}
