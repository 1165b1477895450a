//! The real brain against hands that the test plays. `link` has the faults of the handshake and of
//! single frames, and `remote` those of a copy.

mod answers;
mod floods;
mod frames;
pub mod guest;
