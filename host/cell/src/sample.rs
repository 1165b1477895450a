//! The start and the end of a stream, at a fixed cost however much passes.

const HEAD: usize = 2 << 10;
/// No more of a stream's end is sure to pass through the brain's memory.
const TAIL: usize = hotcell_link::UNDIVERTED_TAIL;

#[derive(Default)]
pub struct Sample {
    head: Vec<u8>,
    tail: Vec<u8>,
}

impl Sample {
    pub fn add(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(HEAD - self.head.len()));
        self.head.extend_from_slice(first);
        self.tail.extend_from_slice(&rest[rest.len().saturating_sub(TAIL)..]);
        if self.tail.len() > 2 * TAIL {
            self.tail.drain(..self.tail.len() - TAIL);
        }
    }

    pub fn bytes(&self) -> Vec<u8> {
        [&self.head[..], &self.tail, b"\n"].concat()
    }
}
