//! Copies of borrowed arguments, for a load that outlives its caller.

use std::borrow::Borrow;

#[diagnostic::on_unimplemented(
    message = "a load or write that outlives its caller needs its own copy of this `&{Self}`, and cannot make one",
    label = "`{Self}` is not `Clone + Send + Sync + 'static`",
    note = "`stale`, `refresh`, `timeout` and `soft_timeout` let a load outlive its caller, and `#[invalidates]` a write",
    note = "take it as `&Arc<{Self}>` (in a method, `self: &Arc<Self>`), or add `#[derive(Clone)]` if a copy is cheap"
)]
pub trait Ownable {
    type Copy: Borrow<Self> + Send + 'static;
    fn copy(&self) -> Self::Copy;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + 'static> + Sync + ?Sized> Ownable for T {
    type Copy = T::Owned;

    fn copy(&self) -> T::Owned {
        self.to_owned()
    }
}

pub struct Owned<T: Ownable + ?Sized>(T::Copy);

pub fn own<T: Ownable + ?Sized>(borrowed: &T) -> Owned<T> {
    Owned(borrowed.copy())
}

impl<T: Ownable + ?Sized> Owned<T> {
    pub fn get(&self) -> &T {
        self.0.borrow()
    }
}
