use std::collections::HashMap;

use cache_core::{cached, invalidate_tag};
use serde::{Deserialize, Serialize};

use crate::{isolate, load};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Query {
    org: u32,
    r#type: String,
    range: (u8, u8),
}

fn query(org: u32) -> Query {
    Query {
        org,
        r#type: "open".into(),
        range: (3, 10),
    }
}

#[tokio::test]
async fn a_tag_names_a_field_at_any_depth() {
    const APP: &str = "shop";
    #[cached(ttl = 60, tags = ["org:{query.org}", "{APP}:{{{query.type}}}:{query.range.1:03x}"])]
    async fn search(query: &Query) -> u32 {
        load()
    }

    let _isolated = isolate();
    let both = async || [search(&query(1)).await, search(&query(2)).await];
    assert_eq!(both().await, [1, 2]);
    let _ = invalidate_tag("org:2").await.unwrap();
    assert_eq!(both().await, [1, 3]);
    let _ = invalidate_tag("shop:{open}:00a").await.unwrap();
    assert_eq!(both().await, [4, 5]);
}

#[tokio::test]
async fn a_tag_names_a_field_inside_a_pattern_or_of_a_batchs_id() {
    #[cached(ttl = 60, tags = ["org:{query.org}"])]
    async fn page((query, _number): (Query, u8)) -> u32 {
        query.org * 10 + load()
    }
    #[cached(ttl = 60, batch, tags = ["org:{id.org}"])]
    async fn counts(ids: Vec<Query>) -> HashMap<Query, u32> {
        ids.into_iter().map(|id| (id, 0)).collect()
    }

    let _isolated = isolate();
    assert_eq!(page((query(1), 0)).await, 11);
    assert_eq!(counts(vec![query(1), query(2)]).await.len(), 2);
    let _ = invalidate_tag("org:1").await.unwrap();
    assert_eq!(page((query(1), 0)).await, 12);
    assert_eq!(counts_cache().peek(&query(1)), None);
    assert_eq!(counts_cache().peek(&query(2)), Some(Some(0)));
}

#[tokio::test]
async fn what_only_looks_like_a_list_may_be_in_a_tag() {
    #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    struct Id([u8; 1]);
    impl std::ops::Deref for Id {
        type Target = [u8; 1];
        fn deref(&self) -> &[u8; 1] {
            &self.0
        }
    }
    #[cached(ttl = 60, key(id: Id = Id([9])), tags = ["{id:?}", "{digest:?} {page:?} {path:?}"])]
    async fn file(digest: [u8; 2], page: Option<u8>, path: &std::path::Path) -> u32 {
        load()
    }

    let _isolated = isolate();
    assert_eq!(file([1, 2], Some(3), "a".as_ref()).await, 1);
    let _ = invalidate_tag(r#"[1, 2] Some(3) "a""#).await.unwrap();
    assert_eq!(file([1, 2], Some(3), "a".as_ref()).await, 2);
}
