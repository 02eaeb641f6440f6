//! Who may do what: the tokens, and the rights that each gives.

use std::{fmt, net::SocketAddr, sync::Arc};

use batchline_model::{Failure, resume::digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Read executions, rejects, limits and metrics.
    View,
    /// Start, stop and change.
    Submit,
    /// Claim tasks and report on them.
    Work,
}

/// Whom a token is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Administrator,
    Worker,
    Submitter,
    Viewer,
}

impl Holder {
    fn has(self, right: Right) -> bool {
        match self {
            Holder::Administrator => true,
            Holder::Worker => right == Right::Work,
            Holder::Submitter => right != Right::Work,
            Holder::Viewer => right == Right::View,
        }
    }

    fn flag(self) -> &'static str {
        match self {
            Holder::Administrator => "--token",
            Holder::Worker => "--worker-token",
            Holder::Submitter => "--submitter-token",
            Holder::Viewer => "--viewer-token",
        }
    }
}

/// The tokens that a listener accepts. The default has none, and lets everyone do everything.
#[derive(Clone, Default)]
pub struct Access {
    /// Digests are compared, so that the time taken says nothing of a token.
    grants: Arc<[(Vec<u8>, Holder)]>,
    beyond_loopback: bool,
}

impl Access {
    /// Space around a token is dropped, and an empty one is none.
    pub fn new<'a>(tokens: impl IntoIterator<Item = (Holder, &'a str)>) -> Result<Access, Failure> {
        let mut grants: Vec<(Vec<u8>, Holder)> = Vec::new();
        for (holder, token) in tokens {
            let (token, flag) = (token.trim(), holder.flag());
            if token.is_empty() {
                continue;
            }
            batchline_proto::check_token(token, flag)?;
            let digest = digest(token);
            if let Some((_, other)) =
                grants.iter().find(|(known, other)| *known == digest && *other != holder)
            {
                return Err(Failure::invalid(format!("{} and {flag} are the same token", other.flag()))
                    .advise("give each its own, as from `openssl rand -hex 32`"));
            }
            grants.push((digest, holder));
        }
        Ok(Access { grants: grants.into(), beyond_loopback: false })
    }

    /// For a listener at `address`. Beyond loopback, no tokens means that nobody has any right.
    pub fn at(&self, address: SocketAddr) -> Access {
        Access { grants: self.grants.clone(), beyond_loopback: !address.ip().is_loopback() }
    }

    pub fn has_tokens(&self) -> bool {
        !self.grants.is_empty()
    }

    /// Whether everyone may do everything.
    pub fn is_open(&self) -> bool {
        !self.has_tokens() && !self.beyond_loopback
    }

    /// `token` is the token alone, without `Bearer`.
    pub fn check(&self, token: Option<&str>, right: Right) -> Result<(), Refusal> {
        if !self.has_tokens() {
            return if self.is_open() { Ok(()) } else { Err(Refusal::Closed) };
        }
        let given = digest(token.filter(|token| !token.is_empty()).ok_or(Refusal::Missing(right))?);
        match self.grants.iter().find(|(known, _)| *known == given) {
            None => Err(Refusal::Wrong(right)),
            Some((_, holder)) if holder.has(right) => Ok(()),
            Some((_, holder)) => Err(Refusal::Insufficient(right, *holder)),
        }
    }
}

/// The token in the value of an `Authorization` header.
pub fn bearer(header: &str) -> Option<&str> {
    let (scheme, token) = header.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Missing(Right),
    Wrong(Right),
    Insufficient(Right, Holder),
    /// The listener is beyond loopback, and no token is set.
    Closed,
}

impl Refusal {
    /// What would have been let in.
    pub fn wanted(self) -> &'static str {
        use Refusal::*;
        match self {
            Missing(right) | Wrong(right) | Insufficient(right, _) => match right {
                Right::View => "the coordinator's --viewer-token, --submitter-token or --token",
                Right::Submit => "the coordinator's --submitter-token or --token",
                Right::Work => "the coordinator's --worker-token or --token",
            },
            Closed => "a token, once the coordinator is started with one",
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Refusal::Missing(_) => f.write_str("the coordinator needs a token, and none was given"),
            Refusal::Wrong(_) => f.write_str("the coordinator refused the token, which is none of its own"),
            Refusal::Insufficient(right, holder) => {
                let action = match right {
                    Right::View => "see jobs",
                    Right::Submit => "start, stop or change anything",
                    Right::Work => "do a worker's part",
                };
                write!(f, "this is the coordinator's {}, which may not {action}", holder.flag())
            }
            Refusal::Closed => {
                f.write_str("beyond loopback, a coordinator with no token answers only probes")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_tokens_open_loopback_and_close_everything_else() {
        let check =
            |address: &str| Access::default().at(address.parse().unwrap()).check(Some("a"), Right::View);
        assert_eq!([check("127.0.0.1:1"), check("[::1]:1")], [Ok(()); 2]);
        assert_eq!([check("0.0.0.0:1"), check("[::]:1")], [Err(Refusal::Closed); 2]);
    }

    #[test]
    fn an_empty_token_lets_nobody_in() {
        let access = Access::new([(Holder::Administrator, ""), (Holder::Viewer, "v\n")]).unwrap();
        assert_eq!(access.check(Some(""), Right::View), Err(Refusal::Missing(Right::View)));
        assert_eq!(access.check(bearer("bearer v"), Right::View), Ok(()));
    }

    #[test]
    fn one_token_cannot_serve_two_roles() {
        let failure = Access::new([(Holder::Worker, "a"), (Holder::Viewer, "a")]).err().unwrap();
        assert!(failure.to_string().contains("--worker-token and --viewer-token are the same"));
    }
}
