//! A request that HTTP/2 or HTTP/3 accepts is one request, and the same one, when written as HTTP/1.

use http::{Method, StatusCode};

use crate::message::Request;
use crate::proto::h1::{self, Framing};
use crate::proto::request::Opened;

pub fn check_as_http1(request: &Request, opened: Opened) {
    if opened.refusal.is_some() || request.method() == Method::CONNECT {
        return;
    }
    let mut text = format!("{} {} HTTP/1.1\r\n", request.method(), request.target()).into_bytes();
    for (name, value) in request.headers().iter() {
        text.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
    }
    text.extend(b"\r\n");
    let mut again = Request::new(Method::GET, "");
    let head = match h1::parse(&text, &mut again) {
        // The host and the cookies can make it one or two more than HTTP/1 allows.
        Err(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE) => return,
        parsed => parsed.unwrap().unwrap(),
    };
    assert_eq!((head.len, head.body), (text.len(), Framing::Length(opened.body_len.unwrap_or(0))));
    assert_eq!((again.method(), again.target()), (request.method(), request.target()));
    assert!(again.headers().iter().eq(request.headers().iter()));
}
