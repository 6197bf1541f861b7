use std::{fmt::Display, path::Path};

use cache_core::cached;
use serde::{Deserialize, Serialize};

use crate::{isolate, load, loads};

#[derive(Clone, Deserialize, Eq, Hash, PartialEq, Serialize)]
struct Point {
    x: u8,
    y: u8,
}

#[tokio::test]
async fn none_or_very_many() {
    #[cached(ttl = 60)]
    async fn none() -> u32 {
        load()
    }
    #[cached(ttl = 60, tags = ["last:{a13}"])]
    #[allow(clippy::too_many_arguments)]
    #[rustfmt::skip]
    async fn many(
        a0: u8, a1: u8, a2: u8, a3: u8, a4: u8, a5: u8, a6: u8,
        a7: u8, a8: u8, a9: u8, a10: u8, a11: u8, a12: &str, a13: u8,
    ) -> u32 {
        load()
    }

    let _instance = isolate();
    assert_eq!([none().await, none().await], [1, 1]);
    let _ = none_cache().invalidate(&()).await.unwrap();
    assert_eq!(none().await, 2);

    let call = |last| many(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, "a", last);
    assert_eq!([call(0).await, call(1).await, call(0).await], [3, 4, 3]);
    let key = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, &(11, "a", 1));
    assert_eq!(many_cache().peek(&key), Some(4));
}

#[tokio::test]
async fn mutable_unnamed_and_raw() {
    #[cached(ttl = 60, tags = ["{type}"])]
    async fn r#loop(mut count: u32, _: u8, r#type: &str, _unused: bool) -> u32 {
        count += load();
        count
    }

    let _instance = isolate();
    assert_eq!(r#loop(10, 0, "a", true).await, 11);
    assert_eq!(r#loop(10, 0, "a", true).await, 11);
    assert_eq!(r#loop(10, 1, "a", true).await, 12);
    assert_eq!(loop_cache().peek(&(10, 1, "a", true)), Some(12));
    let _ = cache_core::invalidate_tag("a").await.unwrap();
    assert_eq!(r#loop(10, 0, "a", true).await, 13);
}

#[tokio::test]
async fn patterns_are_keyed_whole() {
    #[cached(ttl = 60, tags = ["x:{x}", "{left}-{inner}"])]
    async fn sum(
        Point { x, .. }: Point,
        (left, mut right): (u8, u8),
        &(inner, _): &(u8, u8),
    ) -> u8 {
        let _ = load();
        right += 1;
        x + left + right + inner
    }

    let _instance = isolate();
    let call = |y| sum(Point { x: 1, y }, (2, 3), &(4, 5));
    assert_eq!([call(0).await, call(0).await, call(1).await], [11; 3]);
    assert_eq!(loads(), 2);
    for (tag, expected) in [("x:2", 2), ("x:1", 3), ("2-4", 4)] {
        let _ = cache_core::invalidate_tag(tag).await.unwrap();
        assert_eq!((call(0).await, loads()), (11, expected));
    }
}

#[tokio::test]
async fn conditional_arguments() {
    #[cached(ttl = 60, skip(absent))]
    async fn get(
        #[cfg(not(test))] absent: Missing,
        #[cfg(test)] id: u8,
        #[cfg(not(test))] id: Missing,
    ) -> u32 {
        load() + u32::from(id)
    }

    let _instance = isolate();
    assert_eq!([get(10).await, get(20).await], [11, 22]);
    assert_eq!(get_cache().peek(&10), Some(11));
}

#[tokio::test]
async fn borrowed() {
    #[cached(ttl = 60)]
    #[allow(
        clippy::elidable_lifetime_names,
        clippy::ref_option,
        clippy::too_many_arguments
    )]
    async fn get<'a>(
        text: &'a str,
        bytes: &[u8],
        point: &Point,
        maybe: Option<&'a str>,
        path: &Path,
        pair: (&str, u8),
        fixed: &'static str,
        owned: &Option<String>,
    ) -> u32 {
        load()
    }

    let _instance = isolate();
    let (point, path) = (Point { x: 1, y: 2 }, Path::new("p"));
    let call = |maybe| get("a", b"b", &point, maybe, path, ("c", 1), "d", &None);
    assert_eq!(
        [call(None).await, call(Some("")).await, call(None).await],
        [1, 2, 1]
    );
    let key = (
        "a",
        &b"b"[..],
        &point,
        Some(""),
        path,
        ("c", 1),
        "d",
        None::<String>,
    );
    let _ = get_cache().invalidate(&key).await.unwrap();
    assert_eq!([call(None).await, call(Some("")).await], [1, 3]);
}

#[tokio::test]
async fn skipped_arguments_of_any_type_share_one_cache() {
    #[cached(ttl = 60, skip(shown, opaque, object, scratch, _))]
    async fn get<D>(
        shown: &D,
        opaque: impl Display,
        object: &dyn Display,
        scratch: &mut String,
        _: f64,
        id: u8,
    ) -> u32
    where
        D: Display + ?Sized,
    {
        *scratch = format!("{shown}{opaque}{object}{id}");
        load()
    }

    let _instance = isolate();
    let mut scratch = String::new();
    assert_eq!(get("a", 1, &2, &mut scratch, 0.5, 7).await, 1);
    assert_eq!(get(&0, "b", &'c', &mut scratch, 1.5, 7).await, 1);
    assert_eq!(scratch, "a127");
    let _ = get_cache().invalidate(&7).await.unwrap();
    assert_eq!(get(&0, "b", &'c', &mut scratch, 1.5, 7).await, 2);
}

#[tokio::test]
async fn extra_parts_follow_the_arguments() {
    #[cached(ttl = 60, skip(name, scale), key(name: String = name.to_lowercase(), scale: u64 = scale.to_bits()))]
    async fn get(name: &str, scale: f64, id: u8) -> u32 {
        load()
    }

    let _instance = isolate();
    assert_eq!(
        [
            get("Ab", 1.0, 7).await,
            get("aB", 1.0, 7).await,
            get("ab", 2.0, 7).await
        ],
        [1, 1, 2]
    );
    assert_eq!(get_cache().peek(&(7, "ab", 2_f64.to_bits())), Some(2));
}

#[tokio::test]
async fn a_connection_and_a_transaction_of_the_domain_are_no_database_transactions() {
    #[derive(Clone, Hash, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    struct Transaction(u32);
    struct PgConnection(u32);

    #[cached(ttl = 60, skip(db, refund), key(refunded: u32 = refund.0))]
    async fn fee(db: &mut PgConnection, sale: &Transaction, refund: &Transaction) -> u32 {
        db.0 += 1;
        sale.0 - refund.0
    }

    let _instance = isolate();
    let mut db = PgConnection(0);
    for _ in 0..2 {
        assert_eq!(fee(&mut db, &Transaction(5), &Transaction(2)).await, 3);
    }
    assert_eq!(db.0, 1);
}
