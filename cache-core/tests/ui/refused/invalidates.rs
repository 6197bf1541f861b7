use cache_core::{cached, invalidates};

#[cached(ttl = 60)]
async fn price(id: u64) {}

#[cached(ttl = 60)]
async fn stock(shop: u8, id: u64) {}

//~ price) => say what to invalidate, as in `keys = [price(id)]`
#[invalidates(price)]
async fn no_option() {}

//~ key => unknown option `key`; the options are keys, tags, all, crate
#[invalidates(key = [price(1)])]
async fn unknown() {}

//~ keys = [price(2 => `keys` is given twice
#[invalidates(keys = [price(1)], keys = [price(2)])]
async fn repeated() {}

//~ price => write a cached function with the parts of its key
//~ for all of its keys, use `all`
#[invalidates(keys = [price])]
async fn no_parts() {}

//~ price => expected the path of a cached function
#[invalidates(all = [price(1)])]
async fn parts_of_all() {}

//~ "{id}" => `{id}` is not an argument of this function
#[invalidates(tags = ["{id}"])]
async fn no_argument() {}

//~ "{ids:?}" => a tag can't be made from the list `Vec<u64>`
//~ call `cache_core::invalidate_tags(..)`
#[invalidates(tags = ["{ids:?}"])]
async fn list_in_tag(ids: Vec<u64>) {}

//~ price => these are not the parts of the key `u64`
#[invalidates(keys = [price(name)])]
async fn wrong_type(name: &str) {}

//~ stock => these are not the parts of the key `(u8, u64)`
//~ the arguments that the function does not skip
#[invalidates(keys = [stock(id)])]
async fn too_few(id: u64) {}

//~ price => these are not the parts of the key `u64`
//~ the arguments that the function does not skip
#[invalidates(keys = [price(db, id)])]
async fn too_many(db: &str, id: u64) {}

type Later = std::future::Ready<()>;

#[invalidates(all = [price])]
//~ Later => this function returns a future, so it would invalidate before its write has run
fn hidden_future() -> Later {
    std::future::ready(())
}

//~ #[invalidates => `#[invalidates]` goes on a function that has a body
#[invalidates(all = [price])]
struct NotAFunction;

mod elsewhere {
    use super::price;

    //~ price => cannot find function `price_cache`
    //~ use crate::invalidates::price_cache;
    #[cache_core::invalidates(keys = [price(1)])]
    async fn handle_not_imported() {}
}
