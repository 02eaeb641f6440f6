//! The `Link` header of RFC 8288.

/// The target of the link whose relation is `next`. Fails if the header cannot be read, since to take that
/// for the last page would lose the rest.
pub fn next_in(header: &str) -> Result<Option<&str>, &'static str> {
    const GARBLED: &str = "the `Link` header is not a list of `<URL>; rel=NAME`";
    let mut rest = header;
    loop {
        rest = rest.trim_start_matches([' ', '\t', ',']);
        if rest.is_empty() {
            return Ok(None);
        }
        let (target, after) = rest.strip_prefix('<').and_then(|it| it.split_once('>')).ok_or(GARBLED)?;
        let mut parameters;
        (parameters, rest) = split_unquoted(after, ',');
        while !parameters.is_empty() {
            let parameter;
            (parameter, parameters) = split_unquoted(parameters, ';');
            let (name, value) = parameter.split_once('=').unwrap_or_default();
            let mut relations = value.split([' ', '\t', '"', '\'']);
            if name.trim().eq_ignore_ascii_case("rel") && relations.any(|it| it.eq_ignore_ascii_case("next"))
            {
                return Ok(Some(target));
            }
        }
    }
}

fn split_unquoted(text: &str, separator: char) -> (&str, &str) {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let separates = |next| {
        is_quoted ^= next == '"' && !is_escaped;
        is_escaped = is_quoted && next == '\\' && !is_escaped;
        next == separator && !is_quoted
    };
    text.split_once(separates).unwrap_or((text, ""))
}
