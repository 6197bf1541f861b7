use cache_core::cached;

use crate::{isolate, load};

macro_rules! define_get {
    ($($option:tt)*) => {
        #[cache_core::cached(ttl = 60, $($option)*)]
        pub async fn get() -> u32 {
            crate::load()
        }
    };
}

#[tokio::test]
async fn namesakes_have_separate_entries() {
    mod first {
        define_get!();
    }
    mod second {
        define_get!();
    }
    struct First;
    struct Second;
    impl First {
        define_get!();
    }
    impl Second {
        define_get!();
    }
    async fn outer() -> u32 {
        define_get!();
        get().await
    }
    define_get!();

    let _instance = isolate();
    for _ in 0..2 {
        let modules = [first::get().await, second::get().await];
        let types = [First::get().await, Second::get().await];
        let nested = [outer().await, get().await];
        assert_eq!([modules, types, nested], [[1, 2], [3, 4], [5, 6]]);
    }
    assert_eq!(
        [second::get_cache().peek(&()), Second::get_cache().peek(&())],
        [Some(2), Some(4)]
    );
}

#[tokio::test]
async fn namesakes_in_two_blocks_have_one_path_but_separate_entries() {
    let _instance = isolate();
    let first = {
        define_get!();
        (get().await, get_cache())
    };
    let second = {
        define_get!();
        (get().await, get_cache())
    };
    assert_eq!((first.0, first.1.peek(&())), (1, Some(1)));
    assert_eq!((second.0, second.1.peek(&())), (2, Some(2)));
}

#[tokio::test]
async fn a_handle_works_before_the_first_call() {
    define_get!();

    let _instance = isolate();
    let handle = get_cache();
    let _ = handle.invalidate(&()).await.unwrap();
    assert_eq!(
        (handle.peek(&()), get().await, handle.peek(&())),
        (None, 1, Some(1))
    );
}

#[tokio::test]
async fn the_default_instance_is_separate_from_an_entered_one() {
    define_get!();

    let first = get().await;
    {
        let _instance = isolate();
        assert_eq!(get_cache().peek(&()), None);
        assert_eq!((load(), get().await), (1, 2));
    }
    assert_eq!((get().await, get_cache().peek(&())), (first, Some(first)));
}

#[tokio::test]
async fn the_names_around_the_function_do_not_matter() {
    #[allow(dead_code)]
    mod hostile {
        mod core {}
        mod std {}
        mod cache_core {}
        struct Option;
        struct Some;
        struct None;
        struct Box;
        struct Vec;
        struct String;

        #[::cache_core::cached(ttl = 60, stale = 1, tags = ["{key}"])]
        pub async fn get(
            key: u32,
            cache: u32,
            result: u32,
            value: u32,
            call: u32,
            name: u32,
        ) -> u32 {
            key + cache + result + value + call + name + crate::load()
        }
    }

    let _instance = isolate();
    assert_eq!(
        [
            hostile::get(1, 2, 3, 4, 0, 5).await,
            hostile::get(1, 2, 3, 4, 0, 5).await
        ],
        [16, 16]
    );
}

#[tokio::test]
async fn made_by_macro_rules() {
    macro_rules! define {
        ($name:ident($argument:ident: $ty:ty) -> $output:ty, $ttl:expr, $tag:expr, $tiers:expr, $body:block) => {
            #[cached(ttl = $ttl, stale = $ttl, tags = [$tag], tiers = $tiers)]
            async fn $name($argument: $ty) -> $output $body
        };
    }
    define!(get(name: &str) -> Option<u32>, "1m", "name:{name}", l1, { name.parse().ok().map(|n: u32| n + load()) });

    let _instance = isolate();
    assert_eq!([get("10").await, get("10").await], [Some(11); 2]);
    let _ = cache_core::invalidate_tag("name:10").await.unwrap();
    assert_eq!(get("10").await, Some(12));
}
