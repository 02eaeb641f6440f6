//! What to do about a failed TLS handshake. Each client library wraps rustls's error in its own way, but all
//! keep its words.

use crate::{Failure, Kind};

impl Failure {
    /// This failure with its mend, if it is of a handshake that no retry would cure. `ca` is the setting that
    /// names an authority, and `plain` is what turns TLS off.
    pub fn of_tls(&self, ca: &str, plain: &str) -> Option<Failure> {
        let says = |words: &[&str]| words.iter().any(|words| self.message.contains(words));
        let advice = if says(&["not valid for name", "NotValidForName"]) {
            "use a host name that the server's certificate lists, or issue one that lists this".to_owned()
        } else if says(&["certificate expired", "certificate not valid yet"]) {
            "renew the server's certificate, and check both clocks".to_owned()
        } else if says(&["CaUsedAsEndEntity"]) {
            "give the server a certificate that is not itself an authority's (CA:FALSE)".to_owned()
        } else if says(&["invalid peer certificate"]) {
            format!("give {ca} the certificate of the authority that signed the server's")
        } else if says(&["received corrupt message", "does not support TLS"]) {
            format!("this port does not serve TLS: turn it on there, or write {plain}")
        } else {
            return None;
        };
        Some(Failure { kind: Kind::Fatal, advice: Some(advice), ..self.clone() })
    }
}
