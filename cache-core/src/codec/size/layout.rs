//! What the allocator and the standard collections take.

/// A `String`, a `Vec` or a `BTreeMap`, without what it points to.
pub(super) const HANDLE: usize = 3 * size_of::<usize>();

/// A node of a `BTreeMap` has room for this many items, however few the map has.
const NODE_ITEMS: usize = 11;
/// How many of them are in use in a large tree. It is between 6 and 11.
const USUAL_NODE_ITEMS: usize = 7;

/// What an allocation of this size takes.
#[inline]
pub(super) fn block(bytes: usize) -> usize {
    if bytes == 0 {
        return 0;
    }
    (bytes + size_of::<usize>()).next_multiple_of(16)
}

/// How a collection keeps its items.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layout {
    List,
    Tree,
    HashTable,
}

impl Layout {
    /// The layout of the collection with this type name, if it is one of the standard maps or sets.
    #[inline]
    pub fn named(type_name: &str) -> Option<Self> {
        if type_name.starts_with("&alloc::collections::btree") {
            Some(Self::Tree)
        } else if type_name.starts_with("&std::collections::hash") {
            Some(Self::HashTable)
        } else {
            None
        }
    }

    /// The size of the collection itself.
    pub fn handle(self) -> usize {
        match self {
            Self::List | Self::Tree => HANDLE,
            Self::HashTable => 2 * HANDLE,
        }
    }

    /// The heap that holds `count` items of `item` bytes each.
    pub fn heap(self, count: usize, item: usize) -> usize {
        if count == 0 {
            return 0;
        }
        let node = block(NODE_ITEMS * item + 16);
        match self {
            Self::List => block(count * item),
            Self::Tree if count <= NODE_ITEMS => node,
            Self::Tree => (count / USUAL_NODE_ITEMS + 2) * node,
            Self::HashTable => {
                let buckets = (count * 8).div_ceil(7).next_power_of_two().max(4);
                block(buckets * (item + 1) + 16)
            }
        }
    }
}
