//! Where updates wait.

/// A buffer that was started before Redis was installed has updates in both places.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Memory,
    Durable,
}
