//! `batchline` with the rule of the `load` benchmark as the processor `settle`, and `keep` for the other benchmarks.

use std::process::ExitCode;

use rust_decimal::{Decimal, RoundingStrategy::MidpointAwayFromZero};
use serde::{Deserialize, Serialize};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize)]
struct Payment {
    amount: Decimal,
    currency: String,
    status: String,
}

#[derive(Serialize, Deserialize)]
struct Settlement {
    amount: Decimal,
    currency: String,
    fee: Decimal,
}

fn settle(Payment { amount, currency, status }: Payment) -> Option<Settlement> {
    (status != "void").then(|| Settlement {
        amount,
        currency: currency.to_uppercase(),
        fee: (amount * Decimal::new(29, 3)).round_dp_with_strategy(2, MidpointAwayFromZero),
    })
}

#[derive(Serialize, Deserialize)]
struct Keyed {
    id: i64,
}

fn main() -> ExitCode {
    batchline::App::new().processor("settle", settle).processor("keep", Some::<Keyed>).main()
}
