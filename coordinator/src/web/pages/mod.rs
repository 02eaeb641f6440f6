//! What the pages share. Each gathers its facts here, and its template escapes them.

pub mod cluster;
pub mod rejects;
pub mod run;
pub mod runs;

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use batchline_model::{Failure, Kind};

use super::guard::Visitor;
use crate::error::Error;

pub type Page = Result<Response, Problem>;

const SECTIONS: [(&str, &str); 4] =
    [("Runs", "/"), ("Workers", "/workers"), ("Limits", "/limits"), ("Schedules", "/schedules")];

/// What surrounds every page.
#[derive(Default)]
pub struct Frame {
    pub visitor: Visitor,
    pub section: &'static str,
    /// Seconds until the page fetches itself again.
    pub refresh: Option<u8>,
}

impl Frame {
    pub fn new(visitor: Visitor, section: &'static str, refresh: u8) -> Frame {
        Frame { visitor, section, refresh: Some(refresh) }
    }

    /// Each with its name, its address and whether this page is in it.
    pub fn sections(&self) -> [(&str, &str, bool); 4] {
        SECTIONS.map(|(name, address)| (name, address, name == self.section))
    }
}

pub fn render(page: &impl Template) -> Page {
    let html = page.render().map_err(|error| Failure::fatal(format!("cannot draw the page: {error}")))?;
    Ok(Html(html).into_response())
}

#[derive(Template)]
#[template(path = "problem.html")]
pub struct Problem {
    frame: Frame,
    status: StatusCode,
    message: String,
}

impl Problem {
    /// For a page whose only input is the execution that it names.
    fn of_execution(error: Error) -> Problem {
        let problem = Problem::from(error);
        if problem.status.is_client_error() {
            Problem { status: StatusCode::NOT_FOUND, ..problem }
        } else {
            problem
        }
    }
}

impl From<Failure> for Problem {
    fn from(failure: Failure) -> Problem {
        let status = match failure.kind {
            Kind::Invalid => StatusCode::BAD_REQUEST,
            Kind::Transient => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Problem { frame: Frame::default(), status, message: failure.to_string() }
    }
}

impl From<Error> for Problem {
    fn from(Error(failure): Error) -> Problem {
        failure.into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

pub async fn not_found() -> Problem {
    Problem { status: StatusCode::NOT_FOUND, ..Failure::invalid("there is no page at this address").into() }
}
