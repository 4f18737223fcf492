use serde::{Deserialize, Serialize};

const WHOLE: u32 = 1_000_000_000;

/// A share of calls, in billionths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Share(pub u32);

impl Share {
    pub const NONE: Self = Self(0);

    /// What is outside 0 to 1 counts as the nearer end, and NaN as 0.
    pub fn nearest(share: f64) -> Self {
        Self((share.clamp(0.0, 1.0) * f64::from(WHOLE)).ceil() as u32)
    }

    /// The error says what a share is.
    pub fn exactly(share: f64) -> Result<Self, String> {
        if (0.0..=1.0).contains(&share) {
            Ok(Self::nearest(share))
        } else {
            Err(format!("{share} is not a share from 0 to 1; one hit in a hundred is 0.01"))
        }
    }

    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / f64::from(WHOLE)
    }

    /// Whether this call is among them.
    pub fn draw(self) -> bool {
        self != Self::NONE && fastrand::u32(..WHOLE) < self.0
    }
}
