//! The servers of all runs. A run shares those that it leaves standing, and borrows one that it will bring down.

use std::{
    ops::Deref,
    sync::{Mutex, OnceLock},
    thread,
};

use batchline_testkit::{Mongo, Postgres, Rabbit};

pub struct Servers {
    pub repositories: Stock<Postgres>,
    pub targets: Stock<Postgres>,
    pub mongos: Stock<Mongo>,
    pub brokers: Stock<Rabbit>,
}

impl Servers {
    pub fn new() -> Servers {
        Servers {
            repositories: Stock::new(Postgres::start),
            targets: Stock::new(Postgres::start),
            mongos: Stock::new(Mongo::start),
            brokers: Stock::new(Rabbit::start),
        }
    }
}

pub struct Stock<T> {
    start: fn() -> T,
    shared: OnceLock<T>,
    spare: Mutex<Vec<T>>,
}

impl<T> Stock<T> {
    fn new(start: fn() -> T) -> Stock<T> {
        Stock { start, shared: OnceLock::new(), spare: Mutex::default() }
    }

    pub fn lend(&self, is_exclusive: bool) -> Loan<'_, T> {
        let spare = || self.spare.lock().unwrap().pop();
        Loan { stock: self, own: is_exclusive.then(|| spare().unwrap_or_else(self.start)) }
    }
}

pub struct Loan<'a, T> {
    stock: &'a Stock<T>,
    own: Option<T>,
}

impl<T> Deref for Loan<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.own.as_ref().unwrap_or_else(|| self.stock.shared.get_or_init(self.stock.start))
    }
}

/// A run that failed may have left its server down.
impl<T> Drop for Loan<'_, T> {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.stock.spare.lock().unwrap().extend(self.own.take());
        }
    }
}
