//! What follows a failed attempt.

use std::{num::NonZeroU32, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Kind, Span};

const ATTEMPTS: u32 = 10;
/// Before anything has been reached, a mistyped address is likelier than an outage.
const ATTEMPTS_TO_OPEN: u32 = 5;
const BACKOFF: Duration = Duration::from_millis(500);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// A task that was lost this often runs alone on its worker, so that its neighbours are not blamed.
pub const LOSSES_TO_RUN_ALONE: u32 = 2;
pub const LOSSES_MAX: u32 = 5;

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Retry {
    /// How many tries, with the first. Default: 10.
    attempts: Option<NonZeroU32>,
    /// The first wait, which then doubles. Default: 500ms.
    backoff: Option<Span>,
}

/// A task's record, with the attempt that has just ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Setbacks {
    pub failures: u32,
    pub losses: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    RetryAfter(Duration),
    FailPartition,
    FailStep,
}

impl Retry {
    #[must_use]
    pub fn for_opening(self) -> Retry {
        Retry { attempts: self.attempts.or(NonZeroU32::new(ATTEMPTS_TO_OPEN)), ..self }
    }

    /// Closing must outlast an outage even where the job wants no retries of its rows.
    #[must_use]
    pub fn for_closing(self) -> Retry {
        Retry { attempts: self.attempts.max(NonZeroU32::new(ATTEMPTS)), ..self }
    }

    /// `jitter` is from 0 to 1.
    pub fn respond(&self, kind: Kind, setbacks: Setbacks, jitter: f64) -> Response {
        match kind {
            Kind::Invalid | Kind::Fatal => Response::FailStep,
            Kind::Lost if setbacks.losses < LOSSES_MAX => Response::RetryAfter(Duration::ZERO),
            Kind::Transient if setbacks.failures < self.attempts.map_or(ATTEMPTS, NonZeroU32::get) => {
                let first = self.backoff.map_or(BACKOFF, |span| span.0);
                let doubled = first.saturating_mul(1 << setbacks.failures.saturating_sub(1).min(30));
                Response::RetryAfter(doubled.min(BACKOFF_MAX.max(first)).mul_f64(0.75 + jitter / 2.0))
            }
            Kind::Row | Kind::Lost | Kind::Transient => Response::FailPartition,
        }
    }
}

impl Setbacks {
    #[must_use]
    pub fn after(self, kind: Kind) -> Setbacks {
        match kind {
            Kind::Lost => Setbacks { losses: self.losses + 1, ..self },
            _ => Setbacks { failures: self.failures + 1, ..self },
        }
    }
}
