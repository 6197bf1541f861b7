//! `invalidate --stdin`.

use testkit::{Proxy, Server, eventually};

use crate::support::{Shop, Tool, finish, page, parse, price};

#[tokio::test]
async fn each_line_takes_effect_while_the_input_stays_open() {
    let server = Server::start();
    let shop = Shop::open(&server.url()).await;
    let read = async || shop.read(async |db| page(db, 5, "en").await).await;
    for (words, lines) in [
        (&["key", "shop::price"][..], &["5", " 5\r"][..]),
        (&["key"], &["shop::page [5, en]", "shop::price(5)"]),
        (&["tag"], &["product:5"]),
        (
            &[],
            &["tag  product:5", "key shop::price 5", "function shop::page"],
        ),
    ] {
        let mut feed = shop
            .tool
            .start(&[&["invalidate", "--stdin"], words].concat());
        for line in lines {
            read().await;
            let new = shop.db.change();
            feed.send(line);
            assert!(!feed.out.next().contains("nothing"), "{line}");
            eventually(line, async || read().await == [new; 2]).await;
        }
        assert_eq!(feed.end(), 0);
    }
}

#[tokio::test]
async fn a_long_feed_goes_in_batches_and_invalidates_nothing_else() {
    const LINES: usize = 12_000;
    let server = Server::start();
    let (shop, proxy) = (Shop::open(&server.url()).await, Proxy::to(server.port()));
    let read = async |id| shop.read(async |db| price(db, id).await).await;
    assert_eq!((read(11_999).await, read(12_000).await), ([0; 2], [0; 2]));
    shop.db.change();

    proxy.count("EVALSHA");
    let input: String = (0..LINES).map(|id| format!("product:{id}\n")).collect();
    let mut command = Tool::at(&proxy.url()).command(&["invalidate", "tag", "--stdin", "--json"]);
    let ended = finish(&mut command, input.as_bytes());
    let results = parse(&ended.out);
    assert_eq!((ended.code, results.len()), (0, LINES), "{}", ended.err);
    assert_eq!(
        results.iter().position(|result| result["matched"] == true),
        Some(11_999)
    );
    assert!(proxy.round_trips() < LINES / 20, "{}", proxy.round_trips());
    eventually("the last line counts", async || {
        read(11_999).await == [1; 2]
    })
    .await;
    assert_eq!(read(12_000).await, [0; 2]);
}

#[tokio::test]
async fn a_bad_line_is_reported_and_the_rest_go_on() {
    let server = Server::start();
    let shop = Shop::open(&server.url()).await;
    let long = format!("tag {}\n", "x".repeat(5 << 20));
    let input = [
        b"tag a\n\ntga b\nkey f [5\ntag\ntag \xff\n",
        long.as_bytes(),
        b"tag last",
    ]
    .concat();
    let ended = finish(
        &mut shop.tool.command(&["invalidate", "--stdin", "--json"]),
        &input,
    );
    let names: Vec<_> = parse(&ended.out)
        .iter()
        .map(|result| result["name"].clone())
        .collect();
    assert_eq!((ended.code, names), (1, vec!["a".into(), "last".into()]));
    let causes = [
        "`key`, `tag` or `function`",
        "not JSON",
        "empty",
        "UTF-8",
        "4 MiB",
    ];
    assert_eq!(ended.err.lines().count(), causes.len() + 1, "{}", ended.err);
    for ((line, cause), number) in ended.err.lines().zip(causes).zip(3..) {
        assert!(
            line.contains(&format!("line {number} ")) && line.contains(cause),
            "{line}"
        );
    }
}

#[tokio::test]
async fn a_feed_outlasts_an_outage_or_says_where_to_go_on() {
    let server = Server::start();
    let (shop, proxy) = (Shop::open(&server.url()).await, Proxy::to(server.port()));
    let read = async || shop.read(async |db| price(db, 5).await).await;
    let start = |limit| {
        let mut feed =
            Tool::at(&proxy.url()).start(&["invalidate", "tag", "--stdin", "--retry-for", limit]);
        feed.send("first");
        feed.out.next();
        proxy.cut();
        feed.send("product:5");
        assert!(feed.err.next().starts_with("trying again"));
        feed
    };
    read().await;
    shop.db.change();

    let mut feed = start("1m");
    proxy.heal();
    assert_eq!(
        (feed.out.next(), feed.end()),
        ("invalidated tag product:5".into(), 0)
    );
    eventually("it has arrived", async || read().await == [1; 2]).await;

    let mut feed = start("100ms");
    assert!(
        feed.err
            .next()
            .ends_with("Send the input again from line 2")
    );
    assert_eq!(feed.end(), 1);
}
