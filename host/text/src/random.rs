//! Names and tokens that nobody else has, from the system's random numbers.

use std::io;

/// Gives `N` random bytes as two lower-case digits each.
pub fn hex<const N: usize>() -> io::Result<String> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(crate::hex(&bytes))
}
