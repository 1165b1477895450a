//! The refs into which the host's git would fetch from a place that a cell chose, and the settings
//! by which a cell could steer what the host does for it.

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
            if let (Some(name), "remote", "url" | "fetch") = (subsection, &*section, &*key) {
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

/// What a cell can choose in a repository's settings. The log has it among the doubted starts, under a
/// name that no ref can have.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// Where the remote of this name leads.
    Remote(&'a [u8]),
    /// Who commits.
    Committer,
}

impl Choice<'_> {
    pub(super) fn mark(self) -> String {
        match self {
            Self::Remote(name) => format!("remote:{}:", name.escape_ascii()),
            Self::Committer => "committer:".into(),
        }
    }
}

/// The marks of what is chosen otherwise in `new` than in `old`.
pub fn chosen(old: &[u8], new: &[u8]) -> Vec<String> {
    let [old, new] = [old, new].map(|text| {
        let mut choices = BTreeMap::<_, Vec<_>>::new();
        for setting in config::parse(text).unwrap_or_default() {
            let choice = match (&*setting.section, &setting.subsection, &*setting.key) {
                ("remote", Some(name), "url" | "pushurl") => Choice::Remote(name),
                ("user" | "committer", None, "name" | "email") => Choice::Committer,
                _ => continue,
            };
            choices.entry(choice.mark()).or_default().push(setting);
        }
        choices
    });
    old.keys().chain(new.keys()).filter(|mark| old.get(*mark) != new.get(*mark)).cloned().collect()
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
