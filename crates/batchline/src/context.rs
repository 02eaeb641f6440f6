//! What users' code knows of its task.

use std::sync::Arc;

use arrow_array::UInt32Array;
use batchline_api::{Cx, Failure};
use jiff::{Timestamp, tz::TimeZone};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Result, typed};

/// What your code can know of the job that it serves. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    pub(crate) cx: Arc<Cx>,
    /// Of the one row in hand, if there is one.
    pub(crate) origin: Option<u32>,
    /// The origins of the rows that a writer is given.
    pub(crate) piece: Option<UInt32Array>,
    pub(crate) partition: Option<Arc<str>>,
    /// Sets a processor's keys apart from those of the step's other components.
    pub(crate) processor: Option<Arc<str>>,
}

impl Context {
    pub(crate) fn new(cx: &Cx) -> Context {
        Context { cx: Arc::new(cx.clone()), origin: None, piece: None, partition: None, processor: None }
    }

    /// A parameter, such as `day`, or what an earlier step handed on, such as `load.written`.
    ///
    /// It is converted as a column would be, so ask for an `Option` if it may be null. An unknown name is a
    /// fatal error that gives the nearest one.
    pub fn value<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let value = self.cx.scope.value(name)?;
        Ok(typed::decode_value(&value, &self.cx.scope.zone)
            .map_err(|reason| Failure::fatal(format!("`{name}`: {reason}")))?)
    }

    /// When a reader opens, which of its [partitions](crate::Reader::partitions) to read, if it names any.
    pub fn partition(&self) -> Option<&str> {
        self.partition.as_deref()
    }

    /// The job's `timezone`.
    pub fn time_zone(&self) -> &TimeZone {
        self.cx.scope.zone.rules()
    }

    /// When the instance was first started, so that a retry or a restart gives the same rows.
    pub fn now(&self) -> Timestamp {
        Timestamp::from_microsecond(self.cx.scope.now).unwrap_or_default()
    }

    /// Names the work in hand: the row in a processor, the rows in a writer, and otherwise the chunk or the tasklet's call.
    ///
    /// It is the same in every attempt and restart, so another system can use it to drop repeats.
    /// Processors of different names get different keys for one row.
    pub fn idempotency_key(&self) -> Uuid {
        let rows = self.origin.into_iter().chain(self.piece()).map(|origin| self.cx.row_id(origin));
        // Far from the ids of rows, which a writer's keys are made of.
        let name = self.processor.iter().flat_map(|name| name.bytes().map(|byte| u64::MAX - u64::from(byte)));
        self.cx.idempotency_key(self.cx.chunk, name.chain(rows))
    }

    /// In a writer, a key for each of the rows in hand. Unlike [`Context::idempotency_key`], it stays the same
    /// when the row is given again among other rows.
    pub fn row_keys(&self) -> impl Iterator<Item = Uuid> {
        self.piece().map(|origin| self.cx.idempotency_key(self.cx.chunk, [self.cx.row_id(origin)]))
    }

    fn piece(&self) -> impl Iterator<Item = u32> {
        self.piece.iter().flat_map(|origins| origins.values()).copied()
    }
}
