use std::time::Duration;

use testkit::Server;

use super::*;

#[tokio::test]
async fn a_write_reloads_only_what_it_changed() -> Result<()> {
    let db = Db::with(SCHEMA)?;
    let shop = Service::start(Instance::for_test(), routes(db.clone())).await?;
    check_writes(&shop, &shop, &db).await
}

#[tokio::test]
async fn another_instance_shows_a_write_at_once() -> Result<()> {
    let (redis, db) = (Server::start(), Db::with(SCHEMA)?);
    let start = async || {
        // On a busy machine the default budget could send a read to the database.
        let (instance, patience) = (Instance::new(), Duration::from_secs(20));
        let redis = cache_redis::Builder::new(redis.url(), "shop");
        let redis = redis.time_budget(patience).max_lag(patience);
        instance.scope(redis.install()).await?;
        Service::start(instance, routes(db.clone())).await
    };
    check_writes(&start().await?, &start().await?, &db).await
}

async fn check_writes(writer: &Service, reader: &Service, db: &Db) -> Result<()> {
    assert_eq!(browse(reader, db).await?.queries, 8);
    assert_eq!(browse(reader, db).await?.queries, 0);
    let after = async |write| {
        writer.post(write).await?;
        let visit = browse(reader, db).await?;
        let texts: Vec<_> = visit.reloaded.into_iter().map(|(_, text)| text).collect();
        anyhow::Ok((texts, visit.entries.join(" "), visit.queries))
    };
    let [price, rating, product] = WRITES;

    let (texts, entries, queries) = after(price).await?;
    let teas = "Green tea, 450 cents; Black tea, 350 cents";
    assert_eq!(texts, ["Green tea, 450 cents, rated [5, 4]", teas]);
    assert_eq!((&*entries, queries), ("page product search", 2));

    let (texts, entries, queries) = after(rating).await?;
    assert_eq!(texts, ["Black tea, 350 cents, rated [3, 5]"]);
    assert_eq!((&*entries, queries), ("page ratings", 1));

    assert!(reader.get("/products/4").await.is_err());
    let (texts, entries, queries) = after(product).await?;
    let teas = format!("{teas}; Mint tea, 300 cents");
    assert_eq!(texts, [&teas, "Cocoa, 500 cents"]);
    assert_eq!((&*entries, queries), ("search search", 2));
    reader.get("/products/4").await?;
    Ok(())
}
