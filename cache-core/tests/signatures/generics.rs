use std::{fmt::Debug, hash::Hash, marker::PhantomData, str::FromStr};

use cache_core::cached;
use serde::{Serialize, de::DeserializeOwned};

use crate::{isolate, load};

trait Table {
    const ROWS: u32;
}
struct Users;
struct Orders;
impl Table for Users {
    const ROWS: u32 = 100;
}
impl Table for Orders {
    const ROWS: u32 = 200;
}

#[tokio::test]
async fn instantiations_have_separate_entries_and_handles() {
    #[cached(ttl = 60)]
    async fn count<T: Table, const EXTRA: u32>() -> u32 {
        T::ROWS + EXTRA + load()
    }

    let _instance = isolate();
    let all = async || {
        [
            count::<Users, 0>().await,
            count::<Orders, 0>().await,
            count::<Users, 10>().await,
        ]
    };
    assert_eq!(all().await, [101, 202, 113]);
    let _ = count_cache::<Orders, 0>().invalidate(&()).await.unwrap();
    assert_eq!(all().await, [101, 204, 113]);
}

#[tokio::test]
async fn generic_keys_and_values() {
    #[cached(ttl = 60)]
    async fn convert<K, V>(from: &K) -> Option<V>
    where
        K: ToString + Hash + Eq + Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
        V: FromStr + Clone + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        from.to_string().parse().ok()
    }

    let _instance = isolate();
    assert_eq!(convert::<u16, u8>(&300).await, None);
    assert_eq!(convert::<u16, u32>(&300).await, Some(300));
    assert_eq!(convert_cache::<u16, u32>().peek(&300), Some(Some(300)));
}

#[tokio::test]
async fn parameters_that_only_describe_skipped_arguments_are_left_out() {
    #[cached(ttl = 60, skip(fetch))]
    async fn get<'a, F, Fut>(fetch: F, name: &'a str) -> u32
    where
        F: FnOnce(&'a str) -> Fut,
        Fut: Future<Output = u32> + 'a,
    {
        fetch(name).await
    }

    let _instance = isolate();
    assert_eq!(
        [get(async |_| 1, "a").await, get(async |_| 2, "a").await],
        [1, 1]
    );
    let _ = get_cache().invalidate("a").await.unwrap();
    assert_eq!(get(async |_| 3, "a").await, 3);
}

#[tokio::test]
async fn a_parameter_that_the_body_names_is_kept() {
    #[cached(ttl = 60, skip(table))]
    async fn count<T: Table>(table: T) -> u32 {
        drop(table);
        T::ROWS
    }

    let _instance = isolate();
    assert_eq!([count(Users).await, count(Orders).await], [100, 200]);
    assert_eq!(count_cache::<Orders>().peek(&()), Some(200));
}

struct Repo<'a, T>(PhantomData<&'a T>);

impl<T: Table> Repo<'_, T> {
    #[cached(ttl = 60, skip(self))]
    async fn method(&self) -> u32 {
        T::ROWS + load()
    }

    #[cached(ttl = 60, name = "generic-impl")]
    async fn associated() -> u32 {
        T::ROWS + load()
    }
}

#[tokio::test]
async fn generic_impls() {
    let _instance = isolate();
    let (users, orders) = (Repo::<Users>(PhantomData), Repo::<Orders>(PhantomData));
    assert_eq!([users.method().await, orders.method().await], [101, 202]);
    let _ = Repo::<Users>::method_cache().invalidate(&()).await.unwrap();
    assert_eq!([users.method().await, orders.method().await], [103, 202]);

    assert_eq!(
        [
            Repo::<Users>::associated().await,
            Repo::<Orders>::associated().await
        ],
        [104, 205]
    );
    assert_eq!(Repo::<Orders>::associated_cache().peek(&()), Some(205));
}

#[tokio::test]
async fn blanket_impls_and_provided_methods() {
    trait Rows {
        async fn rows() -> u32;
    }
    impl<T: Table> Rows for T {
        #[cached(ttl = 60, no_handle, name = "blanket")]
        async fn rows() -> u32 {
            T::ROWS
        }
    }
    trait Provided: Table {
        #[cached(ttl = 60)]
        async fn provided() -> u32 {
            Self::ROWS
        }
    }
    impl<T: Table> Provided for T {}

    let _instance = isolate();
    assert_eq!([Users::rows().await, Orders::rows().await], [100, 200]);
    assert_eq!(
        [Users::provided().await, Orders::provided().await],
        [100, 200]
    );
    assert_eq!(Orders::provided_cache().peek(&()), Some(200));
}

macro_rules! with_local_table {
    ($rows:literal, $call:expr) => {{
        struct Local;
        impl Table for Local {
            const ROWS: u32 = $rows;
        }
        $call.await
    }};
}

#[tokio::test]
async fn types_with_one_name_do_not_share() {
    #[cached(ttl = 60)]
    async fn count<T: Table>() -> u32 {
        T::ROWS
    }

    let _instance = isolate();
    assert_eq!(with_local_table!(1, count::<Local>()), 1);
    assert_eq!(with_local_table!(2, count::<Local>()), 2);
}

#[tokio::test]
async fn types_with_one_name_do_not_share_where_only_the_name_shows() {
    let _instance = isolate();
    assert_eq!(with_local_table!(1, Repo::<Local>::associated()), 1 + 1);
    assert_eq!(with_local_table!(2, Repo::<Local>::associated()), 2 + 2);
}

#[tokio::test]
async fn a_result_hidden_in_a_parameter_of_the_impl_is_not_stored() {
    struct Constant<T>(T);
    impl<T: Clone + Debug + Send + Sync + 'static> Constant<T> {
        #[cached(ttl = 60, tiers = l1, skip(self))]
        async fn get(&self) -> T {
            self.0.clone()
        }
    }

    let _instance = isolate();
    assert_eq!(Constant(Err::<u8, u8>(0)).get().await, Err(0));
    assert_eq!(Constant(Ok::<u8, u8>(1)).get().await, Ok(1));
}
