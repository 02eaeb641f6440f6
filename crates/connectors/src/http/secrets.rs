//! Keeps a resource's credentials out of text that a server may have echoed them in.

use std::cmp::Reverse;

use super::address::{escape, unescape};

/// Hiding shorter words, such as the `2` of `v=2`, would only garble a message.
const LENGTH_MIN: usize = 4;

#[derive(Default)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    /// Takes each word too, since a server names the token of `Bearer TOKEN` alone.
    pub fn add(&mut self, secret: &str) {
        for word in secret.split([' ', ';', ',', '=', '"']).chain([secret]) {
            let forms = [word.to_owned(), escape(word), unescape(word), word.replace('/', "\\/")];
            self.0.extend(forms.into_iter().filter(|form| form.len() >= LENGTH_MIN));
        }
        self.0.sort_by_key(|secret| Reverse(secret.len()));
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}
