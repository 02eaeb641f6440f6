//! The `replica_lag` probe.

use std::time::Duration;

use batchline_api::{Component, Failure, Probe, Result, Span, async_trait};
use bson::{Document, doc};

use super::store::{Store, listed};

pub fn probe(store: &Store, probe: &Component) -> Result<Box<dyn Probe>> {
    if probe.kind != "replica_lag" {
        return Err(Failure::invalid(format!("a mongodb resource has no probe `{}`", probe.kind))
            .advise("use `replica_lag`"));
    }
    let Span(most) = probe.options.read()?;
    Ok(Box::new(Lag { store: store.clone(), most }))
}

struct Lag {
    store: Store,
    most: Duration,
}

#[async_trait]
impl Probe for Lag {
    async fn objection(&self) -> Result<Option<String>> {
        let admin = self.store.link().await?.admin();
        let hello = admin.run(doc! { "hello": 1 }).await?;
        let status = admin.run(doc! { "replSetGetStatus": 1 }).await.map_err(|failure| {
            failure.advise("`replica_lag` needs a replica set, and a user with the clusterMonitor role")
        })?;
        let worst = furthest_behind(&hello, &status).filter(|(lag, _)| *lag > self.most);
        Ok(worst.map(|(lag, name)| format!("replica {name} is {} behind", Span(lag))))
    }
}

/// Among the secondaries that clients can see. A hidden one may be delayed on purpose.
fn furthest_behind<'a>(hello: &Document, status: &'a Document) -> Option<(Duration, &'a str)> {
    let applied = |state| {
        listed(status, "members").filter(move |it| it.get_str("stateStr").ok() == Some(state)).filter_map(
            |member| Some((*member.get_datetime("optimeDate").ok()?, member.get_str("name").ok()?)),
        )
    };
    let is_visible = |name: &str| {
        let lists = ["hosts", "passives"].into_iter().filter_map(|list| hello.get_array(list).ok());
        lists.flatten().any(|host| host.as_str() == Some(name))
    };
    let (newest, _) = applied("PRIMARY").next()?;
    let secondaries = applied("SECONDARY").filter(|(_, name)| is_visible(name));
    secondaries.map(|(at, name)| (newest.saturating_duration_since(at), name)).max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_visible_secondary_counts() {
        let member = |name: &str, state: &str, second: i64| {
            doc! { "name": name, "stateStr": state, "optimeDate": bson::DateTime::from_millis(second * 1000) }
        };
        let members = [
            member("a", "PRIMARY", 100),
            member("b", "SECONDARY", 99),
            member("c", "SECONDARY", 88),
            member("hidden", "SECONDARY", 1),
            member("down", "(not reachable/healthy)", 0),
        ];
        let hello = doc! { "hosts": ["a", "b", "down"], "passives": ["c"] };
        let status = doc! { "members": members.to_vec() };
        assert_eq!(furthest_behind(&hello, &status), Some((Duration::from_secs(12), "c")));
    }
}
