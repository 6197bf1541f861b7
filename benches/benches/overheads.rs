//! The rest of what users call, and what an idle process costs.

use std::{collections::HashMap, convert::Infallible, thread, time::Duration};

use benches::{Race, TTL, block_on, each, is_wanted, time};
use cache_core::{Builder, Instance, Updates, WriteBehind, cached};
use cpu_time::ProcessTime;
use redis::AsyncCommands;

#[cached(ttl = 3600, tags = ["user:{id}"])]
async fn single(id: u64) -> u64 {
    id
}

#[cached(ttl = 3600, batch, capacity = 200_000)]
async fn batched(ids: &[u64]) -> HashMap<u64, u64> {
    ids.iter().map(|&id| (id, id)).collect()
}

fn main() {
    let server = benches::start_service();
    if is_wanted("idle") {
        idle();
    }

    let client = redis::Client::open(server.url()).unwrap();
    let redis = block_on(client.get_multiplexed_async_connection()).unwrap();
    let set = async |id| redis.clone().set::<_, _, ()>(id, id).await.unwrap();
    let (cache, durable) = (single_cache(), counter());
    let in_memory = {
        let _entered = Instance::new().enter();
        counter()
    };
    for tasks in [1, 64] {
        Race::new(format!("Writes and cold misses, {tasks} at a time"))
            .with("floor: SET", each(tasks, set))
            .with("a cold miss through both tiers", each(tasks, single))
            .with(
                "`invalidate`",
                each(tasks, async |id| cache.invalidate(&id).await.unwrap()),
            )
            .with(
                "`write_through`",
                each(tasks, async |id| {
                    cache.write_through(&id, async { id }).await
                }),
            )
            .with(
                "write-behind, in Redis",
                each(tasks, async |id| durable.write(id % 100, 1).await.unwrap()),
            )
            .with(
                "write-behind, in memory",
                each(tasks, async |id| {
                    in_memory.write(id % 100, 1).await.unwrap()
                }),
            )
            .run();
    }

    for size in [100, 100_000] {
        let per_id = |is_new: bool| {
            move || {
                block_on(time(async || {
                    let first = if is_new { fastrand::u64(..1 << 62) } else { 0 };
                    batched(&(first..first + size).collect::<Vec<_>>())
                        .await
                        .len()
                }))
            }
        };
        Race::new(format!("A batch of {size}, for each id"))
            .rounds(3)
            .with("cold, through both tiers", per_id(true))
            .run();
        Race::new(format!("A batch of {size}, for each id"))
            .with("from L1", per_id(false))
            .run();
    }
}

fn counter() -> WriteBehind<u64, u64> {
    let add = |total: &mut u64, more| *total += more;
    let sink = |_: Updates<u64, u64>| async { Ok::<_, Infallible>(()) };
    WriteBehind::builder("counter", add, sink).start().unwrap()
}

fn idle() {
    println!("Share of one core, idle, with Redis and a recorder");
    let mut caches = Vec::new();
    for count in [1, 10_000] {
        while caches.len() < count {
            let cache = Builder::new(format!("idle {}", caches.len()), TTL)
                .build()
                .unwrap();
            block_on(cache.get_or_load(&0, || async { 0 }));
            caches.push(cache);
        }
        thread::sleep(Duration::from_secs(2));
        let (started, span) = (ProcessTime::now(), Duration::from_secs(10));
        thread::sleep(span);
        let percent = 100.0 * started.elapsed().div_duration_f64(span);
        println!("  {:<34}{percent:>9.2}%", format!("{count} cache(s)"));
    }
}
