//! The standard library's lists and sets.

use std::{
    collections::{BTreeSet, HashSet, LinkedList, VecDeque},
    rc::Rc,
    sync::Arc,
};

pub trait List {
    type Item;

    fn items(&self) -> impl Iterator<Item = &Self::Item>;
}

macro_rules! lists {
    ($([$($generics:tt)*] $list:ty;)*) => {$(
        impl<T, $($generics)*> List for $list {
            type Item = T;

            fn items(&self) -> impl Iterator<Item = &T> {
                self.iter()
            }
        }
    )*};
}

lists! {
    [] [T];
    [const N: usize] [T; N];
    [] Vec<T>;
    [] VecDeque<T>;
    [] LinkedList<T>;
    [] BTreeSet<T>;
    [H] HashSet<T, H>;
}

macro_rules! pointers {
    ($($pointer:ty),*) => {$(
        impl<L: List + ?Sized> List for $pointer {
            type Item = L::Item;

            fn items(&self) -> impl Iterator<Item = &L::Item> {
                L::items(self)
            }
        }
    )*};
}

pointers!(&L, &mut L, Box<L>, Rc<L>, Arc<L>);
