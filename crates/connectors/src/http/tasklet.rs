//! The `http` tasklet, which makes one request and may hand on values from the reply.

use batchline_api::{
    Cx, Failure, Json, Key, Located, Node, Progress, Receipt, Result, Setup, Tally, Target, Tasklet, Terms,
    Total, Zone, async_trait, to_json,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Caller, Reply, Route, Server,
    body::Body,
    send::{Method, idempotency_key},
};
use crate::json::{Columns, Decoder, check_handed_on, hand_on};
use crate::schema;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `http` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// What is added to the URL of the resource. `{name}` stands for a value.
    path: Option<Located<String>>,
    /// Parameters to add to the URL.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    query: IndexMap<String, Located<String>>,
    /// Default: POST.
    #[serde(default)]
    #[schemars(with = "schema::Either<Method, schema::LowerCaseMethod>")]
    method: Method,
    /// YAML, which is sent as JSON.
    body: Option<Node>,
    /// Values from the reply to hand on: `name: POINTER`, or `name: { at, type, format }`.
    #[schemars(with = "Option<schema::Picks>")]
    set: Option<Node>,
}

struct OneCall {
    caller: Caller,
    route: Route,
    method: Method,
    body: Option<Body>,
    set: Option<Columns>,
}

pub fn tasklet(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
    let Options { resource, path, query, method, body, set } = options.read()?;
    if let Some(body) = body.as_ref().filter(|_| method == Method::Get) {
        return Err(Failure::invalid("a GET has no body").on_line(body.line).advise("use `query`, or POST"));
    }
    check_handed_on(set.as_ref())?;
    Ok(Box::new(OneCall {
        route: Route::parse(path.as_ref(), &query, setup)?,
        method,
        body: body.map(|body| Body::parse(&body, setup)).transpose()?,
        set: set.as_ref().map(Columns::by_pointer).transpose()?,
        caller: Caller::new(&*setup.resources.get::<Server>(resource.as_ref())?, options.line, 1),
    }))
}

impl OneCall {
    fn values(&self, reply: &Reply, zone: &Zone) -> Result<IndexMap<String, Total>> {
        let Some(set) = &self.set else { return Ok(IndexMap::new()) };
        let texts = self.caller.pick(reply, &mut Decoder::new(set, 0, 0))?;
        hand_on(set, texts, zone)
            .map_err(|failure| Failure { message: self.caller.server().hide(&failure.message), ..failure })
    }
}

impl Target for OneCall {
    fn terms(&self) -> Terms {
        self.method.terms(self.caller.server())
    }
}

#[async_trait]
impl Tasklet for OneCall {
    async fn call(&self, cx: &Cx, key: Key, _state: Option<Json>) -> Result<Receipt> {
        let address = self.route.fill(&cx.scope, |_| None)?;
        let body = self.body.as_ref().map(|body| body.fill(&cx.scope)).transpose()?;
        // A restart that fails anew has other news, which the server must not take for a repeat.
        let content = xxh3_64(to_json(&(&address, &body)).to_string().as_bytes());
        let request = self.method.request(address, idempotency_key(cx, key, [content]), body);
        let reply = self.caller.call(cx, &request).await.and_then(|reply| self.caller.accept(reply));
        let totals = reply.and_then(|reply| self.values(&reply, &cx.scope.zone));
        let totals = totals.map_err(|failure| self.caller.name_call(&request, failure))?;
        Ok(Receipt { claim: cx.claim, tally: Tally { totals, ..Tally::default() }, progress: Progress::Done })
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        Some(self.set.iter().flat_map(|set| set.declared.keys().cloned()).collect())
    }
}
