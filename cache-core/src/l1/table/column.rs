//! Vectors that stay close to their length. A `Vec` by itself can be half empty, and never shrinks.

pub(super) fn push<T>(column: &mut Vec<T>, item: T) {
    if column.len() == column.capacity() {
        column.reserve_exact(spare(column.len()));
    }
    column.push(item);
}

pub(super) fn swap_remove<T>(column: &mut Vec<T>, offset: usize) -> T {
    let item = column.swap_remove(offset);
    let len = column.len();
    if len == 0 || column.capacity() - len > 8 * spare(len) {
        column.shrink_to(len + spare(len));
    }
    item
}

fn spare(len: usize) -> usize {
    len / 16 + 4
}
