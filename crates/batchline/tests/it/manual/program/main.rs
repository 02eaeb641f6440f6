use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Payment { cents: i64, status: String }

#[derive(Serialize, Deserialize)]
struct Settled { cents: i64, fee: i64 }

fn settle(payment: Payment) -> Option<Settled> {
    (payment.status != "void").then(|| Settled { cents: payment.cents, fee: payment.cents * 29 / 1000 })
}

fn main() -> std::process::ExitCode {
    batchline::App::new().processor("settle", settle).main()
}
