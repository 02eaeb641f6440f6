//! Remembers answers by address within a bound, and shares a call that is under way.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use batchline_api::Result;
use tokio::sync::OnceCell;

use super::Address;

/// What an entry takes beside its address and its answer.
const ENTRY_BYTES: usize = 256;

pub trait Keep: Clone {
    /// Its size, or `None` if it is for those who wait for it now and for no one after.
    fn bytes_to_keep(&self) -> Option<usize>;
}

pub struct Cache<T>(Mutex<Generations<T>>);

/// When the young fill half of the bound they become the old, and what was not used again since is dropped.
struct Generations<T> {
    young: HashMap<Address, Arc<OnceCell<T>>>,
    old: HashMap<Address, Arc<OnceCell<T>>>,
    young_bytes: usize,
    bytes_max: usize,
}

impl<T> Generations<T> {
    fn charge(&mut self, bytes: usize) {
        self.young_bytes += bytes;
        if self.young_bytes > self.bytes_max / 2 {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
    }
}

impl<T: Keep> Cache<T> {
    pub fn new(bytes_max: usize) -> Cache<T> {
        let (young, old) = Default::default();
        Cache(Mutex::new(Generations { young, old, young_bytes: 0, bytes_max }))
    }

    fn lock(&self) -> MutexGuard<'_, Generations<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn cell(&self, address: &Address) -> Arc<OnceCell<T>> {
        let mut kept = self.lock();
        if let Some(cell) = kept.young.get(address) {
            return cell.clone();
        }
        let cell = kept.old.remove(address).unwrap_or_default();
        kept.young.insert(address.clone(), cell.clone());
        kept.charge(ENTRY_BYTES + address.bytes() + cell.get().and_then(T::bytes_to_keep).unwrap_or(0));
        cell
    }

    /// If the task that asks is cut off, one of those that wait takes over.
    pub async fn get(&self, address: &Address, ask: impl Future<Output = Result<T>>) -> Result<T> {
        let (cell, mut has_asked) = (self.cell(address), false);
        let asking = || {
            has_asked = true;
            ask
        };
        let answer = cell.get_or_try_init(asking).await?.clone();
        if has_asked {
            let mut kept = self.lock();
            kept.old.remove(address);
            match answer.bytes_to_keep() {
                Some(bytes) => {
                    kept.young.insert(address.clone(), cell);
                    kept.charge(bytes);
                }
                None => drop(kept.young.remove(address)),
            }
        }
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Keep for usize {
        fn bytes_to_keep(&self) -> Option<usize> {
            Some(10_000)
        }
    }

    #[tokio::test]
    async fn what_is_in_use_stays_and_the_rest_makes_room() {
        let (cache, address) = (Cache::new(100_000), |n: usize| Address::default().with("n", &n.to_string()));
        for n in 0..100 {
            assert_eq!(cache.get(&address(n), async { Ok(n) }).await, Ok(n));
            assert_eq!(cache.get(&address(0), async { Ok(n) }).await, Ok(0));
            let kept = cache.lock();
            assert!(kept.young.len() + kept.old.len() <= 10);
        }
        assert_eq!(cache.get(&address(1), async { Ok(7) }).await, Ok(7));
    }
}
