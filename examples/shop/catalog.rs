//! What the shop reads and writes. All of its caching is here.

use anyhow::Result;
use cache_core::{cached, invalidates, tag};
use examples::Db;

/// It needs no tags. Whatever invalidates the product or its ratings also invalidates the page.
#[cached(ttl = "1h", skip(db))]
pub async fn page(db: &Db, id: u32) -> Result<Option<String>> {
    let Some((name, cents)) = product(db, id).await? else {
        return Ok(None);
    };
    let stars = ratings(db, id).await?;
    Ok(Some(format!("{name}, {cents} cents, rated {stars:?}")))
}

#[cached(ttl = "1h", skip(db), tags = ["product:{id}"])]
async fn product(db: &Db, id: u32) -> Result<Option<(String, u32)>> {
    let sql = "SELECT name, cents FROM products WHERE id = ?";
    Ok(db.query(sql, [id]).await?.pop())
}

#[cached(ttl = "1h", skip(db))]
async fn ratings(db: &Db, id: u32) -> Result<Vec<u8>> {
    let sql = "SELECT stars FROM reviews WHERE product = ?";
    let rows = db.query(sql, [id]).await?;
    Ok(rows.into_iter().map(|(stars,)| stars).collect())
}

/// Only the result says which products it shows, so it tags itself.
#[cached(ttl = "1h", skip(db))]
pub async fn search(db: &Db, text: &str) -> Result<Vec<String>> {
    let sql = "SELECT id, name, cents FROM products WHERE instr(lower(name), ?)";
    let rows: Vec<(u32, String, u32)> = db.query(sql, [text.to_lowercase()]).await?;
    let mut found = Vec::new();
    for (id, name, cents) in rows {
        tag(format!("product:{id}"));
        found.push(format!("{name}, {cents} cents"));
    }
    Ok(found)
}

/// The attribute invalidates even if the client hangs up just after the commit.
#[invalidates(tags = ["product:{id}"])]
pub async fn set_price(db: &Db, id: u32, cents: u32) -> Result<()> {
    let sql = "UPDATE products SET cents = ? WHERE id = ?";
    db.execute(sql, [cents, id]).await
}

#[invalidates(keys = [ratings(id)])]
pub async fn rate(db: &Db, id: u32, stars: u8) -> Result<()> {
    let sql = "INSERT INTO reviews VALUES (?, ?)";
    db.execute(sql, (id, stars)).await
}

/// No search has the new product's tag yet, and any of them may find it now.
#[invalidates(keys = [product(id)], all = [search])]
pub async fn add_product(db: &Db, id: u32, name: String, cents: u32) -> Result<()> {
    let sql = "INSERT INTO products VALUES (?, ?, ?)";
    db.execute(sql, (id, name, cents)).await
}
