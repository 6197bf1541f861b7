//! What a key must implement, and the borrowed forms that find it.

use std::{
    borrow::{Borrow, Cow},
    hash::Hash,
};

use serde::{Serialize, de::DeserializeOwned};

/// A cache key. Every type with these bounds is one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't be part of a cache key",
    note = "a key part is `Hash + Eq + Clone + Serialize + Deserialize + Send + Sync + 'static`",
    note = "if the argument does not affect the result, leave it out with `skip(..)`"
)]
pub trait Key: Hash + Eq + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<K: Hash + Eq + Clone + Serialize + DeserializeOwned + Send + Sync + 'static> Key for K {}

/// The key `K` itself or a borrowed form of it: `str` for `String`, `[T]` for `Vec<T>`,
/// `Option<&T>` for `Option<T>`, `Cow<str>` for `String`, and tuples of these, such as `(&str, u32)` for `(String, u32)`.
///
/// `Form` keeps the implementations apart and is always inferred. The trait is sealed: for a
/// borrowed form of your own key type, implement `Borrow` and `ToOwned`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a form of the key `{K}`",
    note = "pass the key's parts in order, as a tuple if there are several; each may be borrowed"
)]
pub trait AsKey<K, Form>: Hash {
    #[doc(hidden)]
    const SEALED: Seal;

    #[doc(hidden)]
    fn matches(&self, key: &K) -> bool;
    #[doc(hidden)]
    fn to_key(&self) -> K;
}

/// No other crate can name this, and so none can implement [`AsKey`].
pub struct Seal;

/// The values of `Form`.
pub mod form {
    pub struct Whole;
    pub struct Reference<Form>(Form);
    pub struct Optional;
    pub struct Array;
    pub struct Cow;
    pub struct OptionalCow;
    pub struct Decoy;

    pub trait Never {}

    /// A part that is not owned. A tuple's implementation is chosen by its first such part, so
    /// that exactly one applies, and none to a tuple of owned parts, which is `Whole`.
    pub trait Borrowed {}
    impl<Q: ?Sized> Borrowed for &Q {}
    impl<Q: ?Sized> Borrowed for Option<&Q> {}
}

/// Never applies. Were `Whole` the only candidate, a key of the wrong type would be reported in
/// terms of `Borrow` and `ToOwned`.
#[doc(hidden)]
#[diagnostic::do_not_recommend]
impl<K, Q: ?Sized + Hash + form::Never> AsKey<K, form::Decoy> for Q {
    const SEALED: Seal = Seal;

    fn matches(&self, _: &K) -> bool {
        unreachable!()
    }
    fn to_key(&self) -> K {
        unreachable!()
    }
}

#[diagnostic::do_not_recommend]
impl<K: Borrow<Q>, Q: ?Sized + Hash + Eq + ToOwned<Owned = K>> AsKey<K, form::Whole> for Q {
    const SEALED: Seal = Seal;

    #[inline]
    fn matches(&self, key: &K) -> bool {
        self == key.borrow()
    }
    fn to_key(&self) -> K {
        self.to_owned()
    }
}

#[diagnostic::do_not_recommend]
impl<K, Form, Q: ?Sized + AsKey<K, Form>> AsKey<K, form::Reference<Form>> for &Q {
    const SEALED: Seal = Seal;

    #[inline]
    fn matches(&self, key: &K) -> bool {
        Q::matches(self, key)
    }
    fn to_key(&self) -> K {
        Q::to_key(self)
    }
}

#[diagnostic::do_not_recommend]
impl<K, Q: ?Sized + AsKey<K, form::Whole>> AsKey<Option<K>, form::Optional> for Option<&Q> {
    const SEALED: Seal = Seal;

    #[inline]
    fn matches(&self, key: &Option<K>) -> bool {
        match (*self, key) {
            (Some(part), Some(key)) => Q::matches(part, key),
            (part, key) => part.is_none() && key.is_none(),
        }
    }
    fn to_key(&self) -> Option<K> {
        self.map(Q::to_key)
    }
}

#[diagnostic::do_not_recommend]
impl<K, Q: ?Sized + ToOwned + AsKey<K, form::Whole>> AsKey<K, form::Cow> for Cow<'_, Q> {
    const SEALED: Seal = Seal;

    #[inline]
    fn matches(&self, key: &K) -> bool {
        Q::matches(self, key)
    }
    fn to_key(&self) -> K {
        Q::to_key(self)
    }
}

#[diagnostic::do_not_recommend]
impl<K, Q> AsKey<Option<K>, form::OptionalCow> for Option<Cow<'_, Q>>
where
    Q: ?Sized + ToOwned + AsKey<K, form::Whole>,
{
    const SEALED: Seal = Seal;

    #[inline]
    fn matches(&self, key: &Option<K>) -> bool {
        AsKey::<_, form::Optional>::matches(&self.as_deref(), key)
    }
    fn to_key(&self) -> Option<K> {
        self.as_deref().map(Q::to_key)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Hash + Eq + Clone, const N: usize> AsKey<Vec<T>, form::Array> for [T; N] {
    const SEALED: Seal = Seal;

    fn matches(&self, key: &Vec<T>) -> bool {
        self == key.as_slice()
    }
    fn to_key(&self) -> Vec<T> {
        self.to_vec()
    }
}

/// Implements [`AsKey`] for one size of tuple, once for each place of the first borrowed part.
macro_rules! tuple {
    ([$($owned:tt)*]) => {};
    (
        [$(($o:tt $O:ident $_q:ident $_f:ident))*]
        ($i:tt $K:ident $Q:ident $F:ident) $(($r:tt $RK:ident $RQ:ident $RF:ident))*
    ) => {
        #[doc(hidden)]
        #[diagnostic::do_not_recommend]
        impl<$($O: Hash + Eq + Clone,)* $K, $F, $Q: form::Borrowed + AsKey<$K, $F>,
            $($RK, $RF, $RQ: AsKey<$RK, $RF>,)*>
            AsKey<($($O,)* $K, $($RK,)*), ($F, $($RF,)*)> for ($($O,)* $Q, $($RQ,)*)
        {
            const SEALED: Seal = Seal;

            #[inline]
            fn matches(&self, key: &($($O,)* $K, $($RK,)*)) -> bool {
                $(self.$o == key.$o &&)* $Q::matches(&self.$i, &key.$i)
                    $(&& $RQ::matches(&self.$r, &key.$r))*
            }
            fn to_key(&self) -> ($($O,)* $K, $($RK,)*) {
                ($(self.$o.clone(),)* $Q::to_key(&self.$i), $($RQ::to_key(&self.$r),)*)
            }
        }
        tuple!([$(($o $O $_q $_f))* ($i $K $Q $F)] $(($r $RK $RQ $RF))*);
    };
}

macro_rules! tuples {
    ([$($done:tt)*]) => {};
    ([$($done:tt)*] $next:tt $($rest:tt)*) => {
        tuple!([] $($done)* $next);
        tuples!([$($done)* $next] $($rest)*);
    };
}

tuples!([] (0 K0 Q0 F0) (1 K1 Q1 F1) (2 K2 Q2 F2) (3 K3 Q3 F3) (4 K4 Q4 F4) (5 K5 Q5 F5)
    (6 K6 Q6 F6) (7 K7 Q7 F7) (8 K8 Q8 F8) (9 K9 Q9 F9) (10 K10 Q10 F10) (11 K11 Q11 F11));
