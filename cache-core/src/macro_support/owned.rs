//! Copies of borrowed arguments, for a load that outlives its caller.

use std::borrow::Borrow;
use std::marker::PhantomData;

#[diagnostic::on_unimplemented(
    message = "a load or write that outlives its caller needs its own copy of this `&{Self}`, and cannot make one",
    label = "`{Self}` is not `Clone + Send + Sync + 'static`",
    note = "`stale`, `refresh`, `timeout`, `soft_timeout` and `verify` let a load outlive its caller, and `#[invalidates]` a write",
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

/// A copy `C` of a `T`. It has no bound, so an argument that cannot be copied is reported once.
pub struct Owned<T: ?Sized, C>(C, PhantomData<fn(&T)>);

pub fn own<T: Ownable + ?Sized>(borrowed: &T) -> Owned<T, T::Copy> {
    Owned(borrowed.copy(), PhantomData)
}

impl<T: ?Sized, C: Borrow<T>> Owned<T, C> {
    pub fn get(&self) -> &T {
        self.0.borrow()
    }
}
