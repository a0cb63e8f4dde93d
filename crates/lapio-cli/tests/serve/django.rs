//! The proxy before Django on gunicorn, with the one synchronous worker that it has by default.

use std::io::Read;
use std::process::{Child, Command, Stdio};

use crate::support::*;

const APP: &str = r#"
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="test", DATA_UPLOAD_MAX_MEMORY_SIZE=None,
                   MIDDLEWARE=["django.middleware.common.CommonMiddleware"])
urlpatterns = [
    path("echo", lambda request: HttpResponse(request.body)),
    path("large", lambda request: HttpResponse(bytes(24 << 20))),
]
application = get_wsgi_application()
"#;

struct Django {
    gunicorn: Child,
    site: Site,
    proxy: Server,
}

impl Django {
    fn start() -> Django {
        let site = Site::new(&[("app.py", APP)]);
        let socket = format!("unix:{}", site.beside("app.sock"));
        let proxy = Server::start(lapio().args(["serve", &format!("--proxy=/={socket}")]));
        let mut command = Command::new("gunicorn");
        // A worker that a client held would otherwise be replaced, and hide the fault.
        command.args(["--bind", &socket, "--timeout=600", "app"]).current_dir(site.path(""));
        let gunicorn = command.stderr(Stdio::null()).spawn().unwrap();
        let django = Django { gunicorn, site, proxy };
        eventually("Django answers", || django.proxy.http1().get("/echo").status == 200);
        django
    }
}

impl Drop for Django {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process};
        let _ = (kill_process(Pid::from_child(&self.gunicorn), Signal::INT), self.gunicorn.wait());
    }
}

#[test]
#[ignore = "needs gunicorn, python3-django and curl"]
fn django_gets_the_whole_of_an_upload_that_has_no_length() {
    let django = Django::start();
    let (sent, echoed) = (django.site.beside("sent"), django.site.beside("echoed"));
    for len in [3, 5 << 20] {
        std::fs::write(&sent, pattern(len)).unwrap();
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            let url = format!("http://{}/echo", django.proxy.addresses[0]);
            let script = r#"cat "$0" | curl -sSf --noproxy '*' -T - -o "$@""#;
            run("sh", &["-c", script, &sent, &echoed, version, &url]);
            assert!(std::fs::read(&echoed).unwrap() == pattern(len), "{len} bytes, {version}");
        }
    }
}

#[test]
#[ignore = "needs gunicorn and python3-django"]
fn slow_clients_do_not_hold_djangos_only_worker() {
    let django = Django::start();
    let (mut uploader, mut downloader) = (django.proxy.connect(), django.proxy.connect());
    uploader.send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 200000\r\n\r\n");
    uploader.send(&pattern(200_000)[..100_000]);
    assert_eq!(downloader.ask("/large").head().status, 200);
    assert_eq!(django.proxy.http1().get("/echo").status, 200);
    uploader.send(&pattern(200_000)[100_000..]).reply().assert(200, pattern(200_000));
    downloader.0.read_exact(&mut vec![0; 24 << 20]).unwrap();
}
