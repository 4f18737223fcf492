//! How many of a name's loads run at once, and which of the others goes next.
//!
//! | File | Job |
//! |---|---|
//! | `gate` | a name's limit and queue behind one lock, and each load's turn |
//! | `limit` | the limit, as a pure function of how long loads take |
//! | `descent` | the test of whether fewer loads are faster |
//! | `round`, `usual` | what loads take at present, and what they take when the origin is not overloaded |
//! | `queue` | the order of the waiting loads |

mod descent;
mod gate;
mod limit;
mod queue;
mod round;
#[cfg(test)]
mod simulation;
mod usual;

pub(crate) use self::gate::{Gate, Turn, Urgency};
pub(crate) use self::round::Ending;
