//! Shows and fixes the cache from a shell. `docs/tool.md` describes it.

fn main() -> std::process::ExitCode {
    cache_redis::tool::main()
}
