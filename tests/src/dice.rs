//! Random choices that come again, so that a failure does too.

/// A linear congruential generator, from its seed.
pub struct Dice(pub u64);

impl Dice {
    /// `HOTCELL_SEED` chooses another run.
    pub fn seeded() -> Self {
        let seed = std::env::var("HOTCELL_SEED").map_or(1, |seed| seed.parse().unwrap());
        println!("HOTCELL_SEED={seed}");
        Self(seed)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
