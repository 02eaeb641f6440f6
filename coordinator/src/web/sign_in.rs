//! Signing in with a token.
//!
//! A browser sends a cookie to every port of its host, so the cookie is not the token. It is a one-time pad,
//! and the repository keeps the token under that pad. Neither alone reveals it, and any coordinator can check it.

use std::time::Duration;

use askama::Template;
use axum::{
    Form,
    extract::State,
    http::{
        HeaderMap,
        header::{COOKIE, SET_COOKIE},
    },
    response::{IntoResponse, Redirect, Response},
};
use batchline_model::resume::digest;
use serde::Deserialize;

use super::{
    Web, guard,
    pages::{self, Frame, Page},
};
use crate::{
    access::Right,
    error::Result,
    store::{apart, sign_ins},
};

const LASTS: Duration = Duration::from_secs(12 * 3600);
/// Tokens are filled out to a multiple of this, so that a short one still has a pad that cannot be guessed.
const BLOCK: usize = 64;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignIn<'a> {
    frame: Frame,
    next: &'a str,
    refusal: Option<String>,
}

#[derive(Deserialize)]
pub struct Given {
    token: String,
    #[serde(default)]
    next: String,
}

pub fn form(next: &str, refusal: Option<String>) -> Response {
    pages::render(&SignIn { frame: Frame::default(), next, refusal }).into_response()
}

pub async fn begin(State(web): State<Web>, Form(Given { token, next }): Form<Given>) -> Page {
    let (token, next) = (token.trim(), if is_own_path(&next) { &next } else { "/" });
    if let Err(refusal) = web.access.check(Some(token), Right::View) {
        return Ok(guard::unauthorized(form(next, Some(format!("{refusal}; give {}", refusal.wanted())))));
    }
    if web.access.is_open() {
        return Ok(Redirect::to(next).into_response());
    }
    let filled = format!("{token:0$}", token.len().next_multiple_of(BLOCK));
    let pad: String = filled.bytes().map(|_| format!("{:02x}", rand::random::<u8>())).collect();
    let (key, hidden, coordinator) = (digest(&pad), under(&pad, filled.as_bytes()), web.coordinator.clone());
    apart(async move {
        sign_ins::add(&mut *coordinator.repository.connection().await?, &key, &hidden, LASTS).await
    })
    .await?;
    Ok(with_cookie(&web, &pad, LASTS, next))
}

pub async fn end(State(web): State<Web>, headers: HeaderMap) -> Page {
    if let Some(key) = pad(&web, &headers).map(digest) {
        let coordinator = web.coordinator.clone();
        apart(async move { sign_ins::remove(&mut *coordinator.repository.connection().await?, &key).await })
            .await?;
    }
    Ok(with_cookie(&web, "", Duration::ZERO, "/"))
}

/// The token with which this browser signed in.
pub async fn token(web: &Web, headers: &HeaderMap) -> Result<Option<String>> {
    let Some(pad) = pad(web, headers) else { return Ok(None) };
    let (key, coordinator) = (digest(pad), web.coordinator.clone());
    let hidden =
        apart(async move { sign_ins::find(&mut *coordinator.repository.connection().await?, &key).await });
    Ok(hidden.await?.map(|hidden| String::from_utf8_lossy(&under(pad, &hidden)).trim_end().to_owned()))
}

/// Done twice, it gives the bytes back.
fn under(pad: &str, bytes: &[u8]) -> Vec<u8> {
    let pad = (0..).map_while(|at| u8::from_str_radix(pad.get(2 * at..2 * at + 2)?, 16).ok());
    bytes.iter().zip(pad).map(|(byte, pad)| byte ^ pad).collect()
}

/// Dashboards of two repositories may share a host.
fn cookie_name(web: &Web) -> String {
    format!("batchline-{:08x}", web.coordinator.repository.id.as_fields().0)
}

fn pad<'a>(web: &Web, headers: &'a HeaderMap) -> Option<&'a str> {
    let name = cookie_name(web);
    let lines =
        headers.get_all(COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    lines
        .filter_map(|cookie| str::from_utf8(cookie).ok())
        .find_map(|it| it.trim().strip_prefix(&name)?.strip_prefix('='))
}

fn with_cookie(web: &Web, pad: &str, lasts: Duration, next: &str) -> Response {
    let (name, seconds, secure) =
        (cookie_name(web), lasts.as_secs(), if web.has_tls { "; Secure" } else { "" });
    let cookie = format!("{name}={pad}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}");
    ([(SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

/// Browsers take `//` and `/\` for the start of another host.
fn is_own_path(path: &str) -> bool {
    path.starts_with('/')
        && !path[1..].starts_with(['/', '\\'])
        && path.bytes().all(|byte| byte.is_ascii_graphic())
}
