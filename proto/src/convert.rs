//! Between the model's types and the wire's.

use batchline_model::{self as model, Value};
use prost::Message;
use serde::{Serialize, de::DeserializeOwned};
use tonic::{Code, Status};

use crate::{Failure, Field, failure::Kind, is_passing};

const KINDS: [(model::Kind, Kind); 5] = [
    (model::Kind::Invalid, Kind::Invalid),
    (model::Kind::Row, Kind::Row),
    (model::Kind::Transient, Kind::Transient),
    (model::Kind::Fatal, Kind::Fatal),
    (model::Kind::Lost, Kind::Lost),
];

impl From<model::Failure> for Failure {
    fn from(model::Failure { kind, message, place, line, advice, .. }: model::Failure) -> Failure {
        let kind = KINDS.iter().find(|(ours, _)| *ours == kind).map_or(Kind::Fatal, |(_, wire)| *wire);
        Failure { kind: kind.into(), message, place, line, advice }
    }
}

impl From<Failure> for model::Failure {
    fn from(failure: Failure) -> model::Failure {
        let kind = KINDS
            .iter()
            .find(|(_, wire)| *wire == failure.kind())
            .map_or(model::Kind::Fatal, |(ours, _)| *ours);
        let Failure { message, place, line, advice, .. } = failure;
        model::Failure { kind, message, place, line, advice, lacks: None }
    }
}

impl Failure {
    /// A status that any client can read, and from which ours gets the failure back whole.
    pub fn into_status(failure: model::Failure) -> Status {
        let code = match failure.kind {
            model::Kind::Invalid | model::Kind::Row => Code::InvalidArgument,
            model::Kind::Transient => Code::Unavailable,
            model::Kind::Fatal => Code::FailedPrecondition,
            model::Kind::Lost => Code::Aborted,
        };
        let mut status = Status::new(code, failure.to_string());
        let whole = tonic::metadata::MetadataValue::from_bytes(&Failure::from(failure).encode_to_vec());
        status.metadata_mut().insert_bin(FAILURE_KEY, whole);
        status
    }

    pub fn from_status(status: &Status) -> model::Failure {
        let whole = status.metadata().get_bin(FAILURE_KEY).and_then(|value| value.to_bytes().ok());
        match whole.and_then(|bytes| Failure::decode(bytes).ok()) {
            Some(failure) => failure.into(),
            // Only tonic gives this code, to a message that is too large.
            None if status.code() == Code::OutOfRange => {
                let sizes = status.message().rsplit_once("too large: ").map_or(status.message(), |it| it.1);
                model::Failure::invalid(format!("the message is too large ({sizes})"))
                    .advise("send less at once: fewer corrections, or a smaller `chunk`")
            }
            None if is_passing(status) => model::Failure::transient(status.message()),
            None => model::Failure::fatal(status.message()),
        }
    }
}

const FAILURE_KEY: &str = "batchline-failure-bin";

impl Field {
    pub fn list<'a>(values: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Vec<Field> {
        values
            .into_iter()
            .map(|(name, value)| Field { name: name.clone(), value: value.text.clone() })
            .collect()
    }
}

/// For a field whose name ends in `_json`.
pub fn to_document(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

pub fn from_document<T: DeserializeOwned>(text: &str) -> model::Result<T> {
    serde_json::from_str(text).map_err(|error| {
        model::Failure::fatal(format!("cannot read a document from another process: {error}"))
            .advise("run the same version of Batchline on coordinators and workers")
    })
}

impl From<batchline_model::Limit> for crate::Limit {
    fn from(limit: batchline_model::Limit) -> Self {
        crate::Limit {
            rows: limit.rows.map(String::from),
            requests: limit.requests.map(String::from),
            concurrency: limit.concurrency.map(String::from),
        }
    }
}

impl TryFrom<crate::Limit> for batchline_model::Limit {
    type Error = String;

    fn try_from(limit: crate::Limit) -> Result<Self, String> {
        Ok(batchline_model::Limit {
            rows: limit.rows.map(TryInto::try_into).transpose()?,
            requests: limit.requests.map(TryInto::try_into).transpose()?,
            concurrency: limit.concurrency.map(TryInto::try_into).transpose()?,
        })
    }
}
