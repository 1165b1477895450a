//! Joins the parts in which a large request or reply travels.

use crate::{CallId, Error};

/// The largest request or reply, once its parts are joined.
pub const MAX_MESSAGE: usize = 32 << 20;

/// Joins the parts of requests or replies. The parts of one message come in a
/// row: frames of other kinds may fall between them, another message may not.
#[derive(Debug, Default)]
pub struct Assembler {
    partial: Option<(CallId, Vec<u8>)>,
}

impl Assembler {
    /// Returns the whole message with its last part.
    pub fn push(
        &mut self,
        call: CallId,
        last: bool,
        part: Vec<u8>,
    ) -> Result<Option<Vec<u8>>, Error> {
        let message = match self.partial.take() {
            None => part,
            Some((open, _)) if open != call => {
                return Err(Error::Violation("the parts of two messages are mixed"));
            }
            Some((_, so_far)) if so_far.len() + part.len() > MAX_MESSAGE => {
                return Err(Error::MessageTooLarge);
            }
            Some((_, mut so_far)) => {
                so_far.extend_from_slice(&part);
                so_far
            }
        };
        if last {
            return Ok(Some(message));
        }
        self.partial = Some((call, message));
        Ok(None)
    }
}
