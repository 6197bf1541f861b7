//! A cached function's description, made from its options on first use.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, Location, catch_unwind},
    sync::{Arc, Once, OnceLock},
    time::Duration,
};

use super::setup::Setup;
use crate::{
    api::Instance,
    call::{OpenCache, Types},
    config::{Config, Draft, Names},
    context::{self, Context, Restore},
};

/// One instantiation of a cached function, without its types.
pub(super) struct Definition {
    config: Arc<Config>,
    types: Types,
    pub on_default_instance: OnceLock<OpenCache>,
    warned_of_borrow: Once,
}

/// What a [`Definition`] is made from.
pub(super) struct Recipe<'a> {
    pub name: &'a str,
    pub names: Names,
    pub fingerprint: u64,
    pub location: &'a Location<'a>,
    pub types: Types,
    /// Evaluates the options.
    pub draft: &'a dyn Fn(&Setup) -> Box<Draft>,
}

impl Definition {
    /// If there is a `fault`, or the options have one, the function runs uncached.
    pub fn new(recipe: Recipe, fault: Option<String>) -> Self {
        let Recipe { name, types, .. } = recipe;
        let setup = Setup {
            name,
            out_of_range: Cell::new(None),
            tags: Cell::new(None),
        };
        let evaluated = catch_unwind(AssertUnwindSafe(|| (recipe.draft)(&setup))).ok();
        let has_panicked = evaluated.is_none();
        let mut draft = evaluated.unwrap_or_else(|| types.draft(name, Duration::ZERO));
        draft.config.names = recipe.names;
        draft.config.tags = setup.tags.take();
        draft.add_to_fingerprint(&recipe.fingerprint.to_le_bytes());

        let out_of_range = setup.out_of_range.get();
        let fault = fault
            .or_else(|| has_panicked.then(|| "one of its options panicked".into()))
            .or_else(|| out_of_range.map(|option| format!("`{option}` is negative or too large")))
            .or_else(|| draft.fault(types.names()));
        let config = match fault {
            Some(fault) => (draft.finish()).broken(&format!("{fault} (at {})", recipe.location)),
            None => draft.finish(),
        };
        Self {
            config: Arc::new(config),
            types,
            on_default_instance: OnceLock::new(),
            warned_of_borrow: Once::new(),
        }
    }

    /// Calls that begin before the guard is dropped run uncached.
    #[cold]
    pub fn bypass_for_borrow(&self) -> Restore {
        // Inside a write or `bypass`, the caller has asked for that.
        if !Context::current().is_bypassed {
            self.warned_of_borrow.call_once(|| {
                tracing::warn!(
                    cache = &*self.config.names.label,
                    "a skipped argument was given a `&mut` borrow, which may be a transaction, so \
                     such calls are not cached; pass the pool to have them cached"
                );
            });
        }
        Restore::after(&|context| context.is_bypassed = true)
    }

    /// The cache on the current instance.
    pub fn open(&self) -> OpenCache {
        if context::instance().is_some() {
            return Instance::current().open(&self.config, &self.types);
        }
        let open = || Instance::global().open(&self.config, &self.types);
        self.on_default_instance.get_or_init(open).clone()
    }
}
