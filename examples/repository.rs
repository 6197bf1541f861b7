//! A repository behind a trait, with a transaction across two of its functions.
//!
//! ```sh
//! cargo run --example repository    # uses Redis if REDIS_URL is set
//! cargo test --example repository
//! ```

use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use cache_core::{Instance, cached, invalidates};
use rusqlite::{Connection, OptionalExtension, Transaction};

#[async_trait]
trait Plans: Send + Sync {
    async fn plan_of(&self, account: &str) -> Result<Option<String>>;
    async fn set_plan(&self, account: &str, plan: &str) -> Result<()>;
    /// Moves an account's plan to a new account.
    async fn transfer(&self, from: &str, to: &str) -> Result<()>;
}

struct SqlitePlans(Mutex<Connection>);

#[async_trait]
impl Plans for SqlitePlans {
    // `skip(self)` says that every `SqlitePlans` gives the same answers. If not, use `key(..)`.
    #[cached(ttl = 600, skip(self), name = "plans", tags = ["account:{account}"])]
    async fn plan_of(&self, account: &str) -> Result<Option<String>> {
        let select = "SELECT plan FROM plans WHERE account = ?";
        let plan = self.db().query_row(select, [account], |row| row.get(0));
        plan.optional().context("can't read the plan")
    }

    #[invalidates]
    async fn set_plan(&self, account: &str, plan: &str) -> Result<()> {
        let mut db = self.db();
        let tx = db.transaction()?;
        put_plan(&tx, account, plan)?;
        Ok(tx.commit()?)
    }

    // The function that commits needs no targets. It takes over those of the functions it calls.
    #[invalidates]
    async fn transfer(&self, from: &str, to: &str) -> Result<()> {
        let mut db = self.db();
        let tx = db.transaction()?;
        let plan = remove_plan(&tx, from)?;
        put_plan(&tx, to, &plan)?;
        Ok(tx.commit()?)
    }
}

#[invalidates(tags = ["account:{account}"])]
fn put_plan(tx: &Transaction, account: &str, plan: &str) -> Result<()> {
    tx.execute("REPLACE INTO plans VALUES (?, ?)", [account, plan])?;
    Ok(())
}

#[invalidates(tags = ["account:{account}"])]
fn remove_plan(tx: &Transaction, account: &str) -> Result<String> {
    let delete = "DELETE FROM plans WHERE account = ? RETURNING plan";
    Ok(tx.query_row(delete, [account], |row| row.get(0))?)
}

impl SqlitePlans {
    fn open() -> Result<Self> {
        let db = Connection::open_in_memory()?;
        db.execute_batch(
            "CREATE TABLE plans (account TEXT PRIMARY KEY, plan TEXT NOT NULL);
             INSERT INTO plans VALUES ('bakery', 'free'), ('garage', 'free')",
        )?;
        Ok(Self(Mutex::new(db)))
    }

    fn db(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap()
    }
}

/// How often the body of `plan_of` has run.
fn queries() -> u64 {
    cache_core::named("plans")
        .stats()
        .map_or(0, |stats| stats.loads)
}

#[tokio::main]
async fn main() -> Result<()> {
    examples::install_redis_if_set(&Instance::current()).await?;
    let plans: Box<dyn Plans> = Box::new(SqlitePlans::open()?);

    for _ in 0..100 {
        ensure!(plans.plan_of("bakery").await?.as_deref() == Some("free"));
    }
    println!("100 reads give \"free\". Queries so far: {}", queries());
    ensure!(queries() == 1);

    plans.set_plan("bakery", "pro").await?;
    let plan = plans.plan_of("bakery").await?.context("no plan")?;
    println!(
        "The read after a write gives {plan:?}. Queries so far: {}",
        queries()
    );
    ensure!(plan == "pro" && queries() == 2);

    plans.transfer("bakery", "cafe").await?;
    let old = plans.plan_of("bakery").await?;
    let new = plans.plan_of("cafe").await?;
    println!("After a transfer, the old account has {old:?} and the new one {new:?}.");
    ensure!(old.is_none() && new == Some(plan));
    Ok(())
}

/// Each test enters an instance of its own, so they share no entries though they share keys.
#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_write_invalidates_its_own_account_only() -> Result<()> {
        let _entered = Instance::for_test().enter();
        let plans = SqlitePlans::open()?;
        plans.plan_of("bakery").await?;
        plans.plan_of("garage").await?;

        plans.set_plan("bakery", "pro").await?;
        assert_eq!(plans.plan_of("bakery").await?.unwrap(), "pro");
        assert_eq!(plans.plan_of("garage").await?.unwrap(), "free");
        assert_eq!(queries(), 3);
        Ok(())
    }

    #[tokio::test]
    async fn a_missing_account_is_remembered_until_it_is_created() -> Result<()> {
        let _entered = Instance::for_test().enter();
        let plans = SqlitePlans::open()?;
        assert_eq!(plans.plan_of("florist").await?, None);
        assert_eq!(plans.plan_of("florist").await?, None);
        assert_eq!(queries(), 1);

        plans.set_plan("florist", "pro").await?;
        assert_eq!(plans.plan_of("florist").await?.unwrap(), "pro");
        Ok(())
    }

    #[tokio::test]
    async fn a_transfer_invalidates_both_accounts() -> Result<()> {
        let _entered = Instance::for_test().enter();
        let plans = SqlitePlans::open()?;
        plans.plan_of("bakery").await?;
        plans.plan_of("cafe").await?;

        plans.transfer("bakery", "cafe").await?;
        assert_eq!(plans.plan_of("bakery").await?, None);
        assert_eq!(plans.plan_of("cafe").await?.unwrap(), "free");
        Ok(())
    }

    #[tokio::test]
    async fn an_error_is_not_cached() -> Result<()> {
        let _entered = Instance::for_test().enter();
        let plans = SqlitePlans::open()?;
        plans
            .db()
            .execute_batch("ALTER TABLE plans RENAME TO away")?;
        let error = plans.plan_of("bakery").await.unwrap_err();
        assert!(error.is::<rusqlite::Error>());

        plans
            .db()
            .execute_batch("ALTER TABLE away RENAME TO plans")?;
        assert_eq!(plans.plan_of("bakery").await?.unwrap(), "free");
        Ok(())
    }

    #[tokio::test]
    async fn a_change_behind_its_back_shows_under_bypass_and_after_the_ttl() -> Result<()> {
        let instance = Instance::for_test();
        let _entered = instance.enter();
        let plans = SqlitePlans::open()?;
        plans.plan_of("bakery").await?;

        plans.db().execute_batch("UPDATE plans SET plan = 'pro'")?;
        assert_eq!(plans.plan_of("bakery").await?.unwrap(), "free");
        let current = cache_core::bypass(plans.plan_of("bakery")).await?;
        assert_eq!(current.unwrap(), "pro");

        instance.advance(Duration::from_secs(600));
        assert_eq!(plans.plan_of("bakery").await?.unwrap(), "pro");
        Ok(())
    }
}
