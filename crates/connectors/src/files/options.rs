//! What `batchline.yaml` says of a folder.

use std::sync::Arc;

use batchline_api::{Failure, Located, Result, expand_variables};
use object_store::{
    StaticCredentialProvider,
    aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential},
    path::Path,
};
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Bucket;

type Setting = Option<Located<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A folder, or `s3://bucket/prefix`. No path can leave it.
    pub root: Located<String>,
    /// The URL of a store that is compatible with S3.
    endpoint: Setting,
    /// The bucket's region.
    region: Setting,
    /// Default: `AWS_ACCESS_KEY_ID`, or the machine's role.
    access_key_id: Setting,
    /// Write it as `${NAME}`, to take it from the environment.
    secret_access_key: Setting,
    /// For temporary credentials.
    session_token: Setting,
}

/// These go into headers, where the client takes any other character for a bug of ours.
fn is_word(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_name(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn expand(name: &str, setting: &Setting) -> Result<Option<String>> {
    let Some(setting) = setting else { return Ok(None) };
    let value = Some(expand_variables(setting)?.trim().to_owned()).filter(|value| is_word(value));
    value.map(Some).ok_or_else(|| {
        Failure::fatal(format!("`{name}` is empty, or holds a space or a character that is not ASCII"))
            .on_line(setting.line)
            .advise("correct it, or the variable that it names")
    })
}

fn parse_endpoint(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        let has_more = url.authority().contains('@') || url.query().or(url.fragment()).is_some();
        matches!(url.scheme(), "http" | "https") && !has_more
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Failure::fatal("the endpoint is not a plain HTTP or HTTPS address")
            .advise("write `endpoint` like https://s3.example.com:9000, with no user or query")
    })
}

impl Options {
    pub fn check_is_for_a_disk(&self) -> Result<()> {
        let Options { endpoint, region, access_key_id, secret_access_key, session_token, .. } = self;
        let given = [endpoint, region, access_key_id, secret_access_key, session_token];
        given.into_iter().flatten().next().map_or(Ok(()), |setting| {
            Err(Failure::fatal("this setting is for a bucket, and `root` is a local folder")
                .on_line(setting.line)
                .advise("remove it, or write `root` as s3://bucket/prefix"))
        })
    }

    /// `place` is what follows `s3://`.
    pub fn bucket(&self, place: &str) -> Result<Bucket> {
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Path::parse(prefix).ok().filter(|_| is_name(name)).ok_or_else(|| {
            Failure::fatal("`root` does not name a bucket and a prefix")
                .on_line(self.root.line)
                .advise("write it as s3://bucket/prefix, with no credentials and no `..`")
        })?;
        let mut settings = AmazonS3Builder::from_env().with_bucket_name(name);
        if let Some(region) = expand("region", &self.region)? {
            settings = settings.with_region(region);
        }
        if settings.get_config_value(&Key::Region).is_some_and(|region| !is_name(&region)) {
            return Err(Failure::fatal("the region is malformed").advise("write `region` like eu-west-1"));
        }
        let inherited = |key| settings.get_config_value(&key);
        let endpoint = expand("endpoint", &self.endpoint)?;
        if let Some(endpoint) = endpoint.or(inherited(Key::S3Endpoint)).or(inherited(Key::Endpoint)) {
            let url = parse_endpoint(&endpoint)?;
            settings = settings.with_allow_http(url.scheme() == "http").with_config(Key::S3Endpoint, url);
        }
        Bucket::new(self.with_credentials(settings)?, prefix)
    }

    /// Those of the resource replace all of the environment's, so that no token is paired with another's key.
    fn with_credentials(&self, settings: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let key_id = expand("access_key_id", &self.access_key_id)?;
        let secret_key = expand("secret_access_key", &self.secret_access_key)?;
        match (key_id, secret_key, expand("session_token", &self.session_token)?) {
            (Some(key_id), Some(secret_key), token) => {
                let credential = AwsCredential { key_id, secret_key, token };
                Ok(settings.with_credentials(Arc::new(StaticCredentialProvider::new(credential))))
            }
            (None, None, None) => {
                let mut inherited = [Key::AccessKeyId, Key::Token].into_iter();
                if inherited.any(|key| {
                    settings.get_config_value(&key).is_some_and(|it| it.contains(char::is_control))
                }) {
                    return Err(Failure::fatal(
                        "AWS_ACCESS_KEY_ID or AWS_SESSION_TOKEN holds a control character",
                    )
                    .advise("look for a line break at its end"));
                }
                Ok(settings)
            }
            _ => Err(Failure::invalid("`access_key_id` and `secret_access_key` go together")
                .advise("give both, or leave all credentials to the `AWS_` variables")),
        }
    }
}
