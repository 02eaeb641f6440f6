//! Keeps a resource's credentials out of text that a server may have echoed them in.

use std::cmp::Reverse;

use super::address::{escape, unescape};

/// Hiding shorter words, such as the `2` of `v=2`, would only garble a message.
const LENGTH_MIN: usize = 4;
/// How a quotation ends where a value was too long for it.
const CUT_SHORT: &str = "\"...";

#[derive(Default)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// Takes each word too, since a server names the token of `Bearer TOKEN` alone.
    pub fn add(&mut self, secret: &str) {
        for word in secret.split([' ', ';', ',', '=', '"', '\n', '\r']).chain([secret]) {
            let forms = [word.to_owned(), escape(word), unescape(word), word.replace('/', "\\/")];
            self.0.extend(forms.into_iter().filter(|form| form.len() >= LENGTH_MIN));
        }
        self.0.sort_by_key(|secret| Reverse(secret.len()));
    }

    pub fn hide(&self, text: &str) -> String {
        let text = self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let Some((before, after)) = text.rsplit_once(CUT_SHORT) else { return text };
        let starts =
            self.0.iter().flat_map(|secret| (LENGTH_MIN..secret.len()).filter_map(|end| secret.get(..end)));
        let kept = starts.filter_map(|start| before.strip_suffix(start)).min_by_key(|kept| kept.len());
        kept.map_or(text.clone(), |kept| format!("{kept}***{CUT_SHORT}{after}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_though_a_quotation_cuts_it_short() {
        let (mut secrets, token) = (Secrets::default(), "s3cret".repeat(20));
        secrets.add(&format!("Bearer {token}"));
        let reason = format!("{} is no integer", batchline_api::quote(&format!("refused: {token}")));
        assert_eq!(secrets.hide(&reason), r#""refused: ***"... is no integer"#);
    }
}
