//! Four tellers move money at once, and an auditor never sees any go missing.
//!
//! `cargo run -p whitewater-kv --example bank`

use futures_util::{TryStreamExt, future::try_join_all};
use whitewater_client::{BoxError, Result};
use whitewater_kv::{Batch, Kv};
use whitewater_testkit::Cluster;

type Accounts = Kv<String, u64>;

const NAMES: [&str; 4] = ["ann", "bob", "cy", "dee"];

/// Returns whether `from` could afford it.
async fn transfer(accounts: &Accounts, from: &str, to: &str, amount: u64) -> Result<bool> {
    accounts
        .transaction(async |tx| {
            let Some(left) = tx.get(from).await?.unwrap_or(0).checked_sub(amount) else {
                return Ok(false);
            };
            tx.put(from, &left).await?;
            tx.put(to, &(tx.get(to).await?.unwrap_or(0) + amount))
                .await?;
            tx.increment("transfers", 1).await?;
            Ok(true)
        })
        .await
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let cluster = Cluster::start().await?;
    // Each has a client of its own, as separate services would. In production: `Client::from_env()`.
    let connect = async || Accounts::open(cluster.client().store("bank.accounts")?).await;

    let bank = connect().await?;
    let deposits: Batch<Vec<()>> = NAMES
        .into_iter()
        .map(|name| bank.batch().put(name, &100))
        .collect();
    bank.run(deposits).await?;

    let teller = async |n: usize| {
        let accounts = connect().await?;
        for amount in [30, 80, 55, 10, 95] {
            let (from, to) = (NAMES[n], NAMES[(n + 1) % NAMES.len()]);
            let outcome = if transfer(&accounts, from, to, amount).await? {
                "paid"
            } else {
                "cannot pay"
            };
            println!("{from} {outcome} {to} {amount}");
        }
        Ok(())
    };
    let auditor = async {
        for _ in 0..5 {
            let total = bank
                .scan(..)
                .try_fold(0, async |total, (_, balance)| Ok(total + balance))
                .await?;
            println!("audit: {total}");
            assert_eq!(total, 400);
        }
        Result::<()>::Ok(())
    };
    tokio::try_join!(try_join_all((0..NAMES.len()).map(teller)), auditor)?;

    let balances: Vec<_> = bank.scan(..).try_collect().await?;
    println!(
        "after {} transfers: {balances:?}",
        bank.counter("transfers").await?.unwrap_or(0)
    );
    Ok(())
}
