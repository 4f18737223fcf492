use proptest::prelude::ProptestConfig;
use proptest::test_runner::RngSeed;

/// The seed is fixed, so that every run tries the same cases.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Default::default() }
}
