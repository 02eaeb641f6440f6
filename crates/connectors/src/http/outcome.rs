//! What a call made for a row or a tasklet comes to: values, or a failure that names the call.

use batchline_api::{BadRow, Failure, Result};

use super::{Caller, Reply, Request};
use crate::json::Decoder;

impl Caller {
    /// Leaves out the query, where a job may have put a secret.
    pub(super) fn name_call(&self, request: &Request, failure: Failure) -> Failure {
        const CHARS_MAX: usize = 200;
        let path: String = request.address.path.trim_start_matches('/').chars().take(CHARS_MAX).collect();
        let message = format!("{} {} /{path}: {}", self.server().name(), request.method, failure.message);
        Failure { message, ..failure }
    }

    /// The text of each of the decoder's columns.
    pub(super) fn pick(&self, reply: &Reply, decoder: &mut Decoder) -> Result<Vec<Option<String>>> {
        let text = simdutf8::basic::from_utf8(&reply.body).map_err(|_| "not JSON in UTF-8".to_owned());
        text.and_then(|text| decoder.pick(text.trim_start_matches('\u{feff}'))).map_err(|reason| {
            Failure::row(format!("in the reply {}, {}", self.excerpt(reply), self.server().hide(&reason)))
        })
    }

    /// For a reason that quotes a value of a reply.
    pub(super) fn hide_in(&self, row: BadRow) -> BadRow {
        BadRow { reason: self.server().hide(&row.reason), ..row }
    }
}
