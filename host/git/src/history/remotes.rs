//! The refs into which the host's git would fetch from a place that a cell chose.

use std::collections::BTreeMap;

use crate::config::{self, Setting};

/// The starts of the names of such refs, escaped as the log has them.
#[derive(Default)]
pub struct Doubted(pub Vec<String>);

impl Doubted {
    pub fn has(&self, name: &[u8]) -> bool {
        self.0.iter().any(|start| name.escape_ascii().to_string().starts_with(start))
    }
}

/// Those starts for each remote whose addresses or refspecs differ between `old` and `new`. Git
/// takes the name of a remote that has lost its address for a path.
pub fn redirected(old: &[u8], new: &[u8]) -> Vec<String> {
    let [old, new] = [old, new].map(|text| {
        let mut remotes = BTreeMap::<_, Vec<_>>::new();
        for Setting { section, subsection, key, value, .. } in
            config::parse(text).unwrap_or_default()
        {
            if let (Some(name), "remote", "url" | "pushurl" | "fetch") =
                (subsection, &*section, &*key)
            {
                remotes.entry(name).or_default().push((key, value.unwrap_or_default()));
            }
        }
        remotes
    });
    let mut starts = Vec::new();
    for name in old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)) {
        starts.push(format!("refs/remotes/{}/", name.escape_ascii()));
        let refspecs = new.get(name).into_iter().flatten().filter(|(key, _)| key == "fetch");
        starts.extend(refspecs.filter_map(|(_, refspec)| destination(refspec)));
    }
    starts
}

fn destination(refspec: &[u8]) -> Option<String> {
    let name = &refspec[memchr::memrchr(b':', refspec)? + 1..];
    let start = name.split(|&byte| byte == b'*').next().filter(|_| !name.is_empty())?;
    // Git completes a short name in more than one way.
    Some(if start.starts_with(b"refs/") {
        start.escape_ascii().to_string()
    } else {
        "refs/".into()
    })
}
