//! A value as the last field of its entry, so that the two take one allocation.

use std::any::{Any, TypeId};

use crate::runtime::InlineValue;

/// A value of any type. It is a [`Plain`] if the type has nothing to drop, and otherwise an [`InlineValue`].
pub(crate) trait Held: Any + Send + Sync {
    fn value(&self) -> &dyn Any;

    fn value_type(&self) -> TypeId;
}

/// It spares a number the room that [`InlineValue`] needs to move its value out.
pub(crate) struct Plain<V>(pub V);

impl<V: Any + Send + Sync> Held for Plain<V> {
    fn value(&self) -> &dyn Any {
        &self.0
    }

    fn value_type(&self) -> TypeId {
        TypeId::of::<V>()
    }
}

impl<V: Any + Send + Sync> Held for InlineValue<V> {
    fn value(&self) -> &dyn Any {
        match self.get() {
            Some(value) => value,
            None => &(),
        }
    }

    fn value_type(&self) -> TypeId {
        TypeId::of::<V>()
    }
}

impl dyn Held {
    /// The same as a downcast of [`Held::value`], with one call fewer.
    #[inline(always)]
    pub fn get<V: Any + Send + Sync>(&self) -> Option<&V> {
        let held: &dyn Any = self;
        if const { std::mem::needs_drop::<V>() } {
            held.downcast_ref::<InlineValue<V>>()?.get()
        } else {
            Some(&held.downcast_ref::<Plain<V>>()?.0)
        }
    }
}
