mod calling;
mod enriching;
mod reading;
mod routes;
mod sending;

use std::{
    path::Path,
    sync::{Arc, Mutex},
    time::Duration,
};

use batchline_api::{Calls, Cx, Host, Permit, Resources, Result, Scope, Staged, async_trait};
use batchline_connectors::http::Server;
use tokio::sync::Semaphore;

/// One resource, `api`. `more` are further keys beside its URL.
fn declare(url: &str, more: &str) -> Resources {
    let text = format!(
        "resources: {{ api: {{ http: {{ url: '{url}', retry: {{ attempts: 3, backoff: 1ms }}, {more} }} }} }}"
    );
    let mut resources = Resources::parse(&text, Path::new("batchline.yaml")).unwrap();
    resources.offer::<Server>();
    resources
}

/// Stands in for the engine's limits, and notes what it is asked.
struct Gate {
    places: Arc<Semaphore>,
    permits: Mutex<usize>,
    pauses: Mutex<Vec<Duration>>,
}

fn gated(at_once: usize) -> (Cx, Arc<Gate>) {
    let places = Arc::new(Semaphore::new(at_once));
    let gate = Arc::new(Gate { places, permits: Mutex::default(), pauses: Mutex::default() });
    (Cx { host: gate.clone(), ..Cx::detached(Scope::default()) }, gate)
}

#[async_trait]
impl Host for Gate {
    async fn permit(&self, _: &Calls) -> Result<Permit> {
        *self.permits.lock().unwrap() += 1;
        Ok(Box::new(self.places.clone().acquire_owned().await.unwrap()))
    }

    fn hold_off(&self, _: &Calls, pause: Duration) {
        self.pauses.lock().unwrap().push(pause);
    }

    fn waiting_for(&self, _: Option<String>) {}

    async fn dead_attempts(&self, _: &[String]) -> Result<Vec<String>> {
        unreachable!()
    }

    async fn staged(&self, _: &str, _: Option<i64>) -> Result<Vec<Staged>> {
        unreachable!()
    }

    async fn staged_bytes(&self, _: i64) -> Result<Vec<u8>> {
        unreachable!()
    }
}
