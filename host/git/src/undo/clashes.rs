//! Finds a name that is also the folder of another, as `a` is of `a/b`. Git allows that neither
//! among the paths of an index nor among refs, and a merge of two valid lists can bring it about.

/// Goes through the sorted names that a merge took from two sources.
#[derive(Default)]
pub struct Clashes<'a> {
    /// The earlier names with which the last one starts, and which sources have each.
    starts: Vec<(&'a [u8], [bool; 2])>,
}

impl<'a> Clashes<'a> {
    /// Whether the next `name` clashes with an earlier one. `sources` says which sources have it. A
    /// pair that one source had does not count: the index of an unfinished merge can have such.
    pub fn is_new(&mut self, name: &'a [u8], sources: [bool; 2]) -> bool {
        while self.starts.pop_if(|(start, _)| !name.starts_with(start)).is_some() {}
        self.starts.push((name, sources));
        self.starts.iter().any(|(start, others)| {
            name.get(start.len()) == Some(&b'/') && !(0..2).any(|at| sources[at] && others[at])
        })
    }
}
