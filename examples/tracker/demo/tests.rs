use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_change_reloads_only_what_it_may_have_changed() -> Result<()> {
    let demo = Demo::start().await?;
    assert_eq!(visit(&demo.a).await?.loaded.len(), 10);
    check(visit(&demo.b).await?, &[], "");

    let texts = [
        "Web: 2 open | Till: 1 open | #1 Login fails",
        "2 open | #4 Slow cart (nobody) | #1 Login fails (dev)",
        "Slow cart in Web",
        "#4 Slow cart | #2 Slow receipts",
    ];
    let queries = "comments issue open_count open_issues search";
    check(demo.psql(NEW_ID).await?, &texts, queries);

    let texts = [
        "Website: 2 open | Till: 1 open | #1 Login fails",
        "Login fails in Website | support: Seen twice",
        "Slow receipts in Till | dev: On it",
        "Slow cart in Website",
    ];
    let queries = "issue issue issue projects";
    check(demo.psql(UPDATE).await?, &texts, queries);

    let texts = ["Login fails in Website | support: Seen twice | dev: Fixed"];
    check(demo.comment().await?, &texts, "comments");

    let texts = [
        "Website: 2 open | #1 Login fails",
        "0 open",
        "Login fails in Website | support: Seen twice | dev: Fixed",
        "not found",
        "Slow cart in Website",
        "#4 Slow cart",
    ];
    let queries = "issue issue issue open_count open_issues projects search";
    check(demo.psql(CASCADE).await?, &texts, queries);

    let migrated = demo.migrate().await?;
    assert_eq!(migrated.loaded.len(), 10);
    assert_eq!(migrated.loaded[9].1, "#3 SLOW REMINDERS");

    let statements = demo.b.db.report().statements;
    assert_eq!(statements.len(), 7);
    for statement in statements {
        assert_eq!(statement.refusal, None, "{}", statement.sql);
    }
    Ok(())
}

#[track_caller]
fn check(visit: Visit, texts: &[&str], queries: &str) {
    let loaded: Vec<_> = visit.loaded.iter().map(|(_, text)| text).collect();
    assert_eq!(loaded, texts);
    assert_eq!(visit.queries.join(" "), queries);
}
