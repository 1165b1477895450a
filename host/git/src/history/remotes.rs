//! The refs into which the host's git would fetch from a place that a cell chose.

use crate::config::{self, Setting};

/// The starts of the names of such refs, escaped as the log has them.
#[derive(Default)]
pub struct Doubted(pub Vec<String>);

impl Doubted {
    pub fn has(&self, name: &[u8]) -> bool {
        self.0.iter().any(|start| name.escape_ascii().to_string().starts_with(start))
    }
}

/// Those starts for each remote that has gained an address or a refspec from `old` to `new`.
pub fn redirected(old: &[u8], new: &[u8]) -> Vec<String> {
    let [old, new] = [old, new].map(|text| config::parse(text).unwrap_or_default());
    let is_of_remote = |it: &Setting, keys: &[&str]| {
        it.section == "remote" && it.subsection.is_some() && keys.contains(&&*it.key)
    };
    let gained = new.iter().filter(|it| is_of_remote(it, &["url", "fetch"]) && !old.contains(it));
    let mut starts = Vec::new();
    for name in gained.filter_map(|it| it.subsection.as_ref()) {
        starts.push(format!("refs/remotes/{}/", name.escape_ascii()));
        let refspecs = (new.iter())
            .filter(|it| is_of_remote(it, &["fetch"]) && it.subsection.as_ref() == Some(name));
        starts.extend(refspecs.filter_map(|it| destination(it.value.as_deref()?)));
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
