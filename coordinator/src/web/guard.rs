//! Keeps out other sites in the user's browser, and callers who lack the right.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header::WWW_AUTHENTICATE, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{Web, pages::Problem, sign_in};
use crate::access::{Refusal, Right, bearer};

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    // Under `no-referrer`, a form's `Origin` would be null.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

#[derive(Clone, Copy, Default)]
pub struct Visitor {
    pub may_act: bool,
    pub is_signed_in: bool,
}

pub async fn headers(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

pub async fn other_sites(State(web): State<Web>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    // A site that has pointed its own name at this address has no token, so only an open server must check.
    let refusal = if web.access.is_open() && !is_loopback(header(headers, "host").unwrap_or_default()) {
        "with no token set, this server answers only as localhost or a loopback address\n"
    } else if !request.method().is_safe() && is_from_elsewhere(headers) {
        "a request from another site may change nothing; use the dashboard's own page\n"
    } else {
        return next.run(request).await;
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

/// To read needs one right, and any other method the other.
pub async fn rights(State(web): State<Web>, mut request: Request, next: Next) -> Response {
    let right = if request.method().is_safe() { Right::View } else { Right::Submit };
    let borne = header(request.headers(), "authorization").and_then(bearer);
    let kept = match borne {
        None if web.access.has_tokens() => match sign_in::token(&web, request.headers()).await {
            Ok(token) => token,
            Err(error) => return Problem::from(error).into_response(),
        },
        _ => None,
    };
    let token = borne.or(kept.as_deref());
    let Err(refusal) = web.access.check(token, right) else {
        let may_act = web.access.check(token, Right::Submit).is_ok();
        request.extensions_mut().insert(Visitor { may_act, is_signed_in: kept.is_some() });
        return next.run(request).await;
    };
    let is_browser = header(request.headers(), "accept").is_some_and(|accept| accept.contains("text/html"));
    let plain = format!("{refusal}; give {}\n", refusal.wanted());
    let body = match refusal {
        Refusal::Closed | Refusal::Insufficient(..) => return (StatusCode::FORBIDDEN, plain).into_response(),
        _ if !is_browser => plain.into_response(),
        _ if right == Right::View => sign_in::form(&request.uri().to_string(), None),
        _ => sign_in::form("/", None),
    };
    unauthorized(body)
}

pub fn unauthorized(body: Response) -> Response {
    (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], body).into_response()
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

/// Browsers send at least one of the two headers. `same-site` is not enough: it covers a host's other ports.
fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    match (header(headers, "sec-fetch-site"), header(headers, "origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").is_none_or(|(_, host)| Some(host) != header(headers, "host"))
        }
        (None, None) => false,
    }
}
