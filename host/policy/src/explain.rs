//! Says what a policy makes of one host path or one destination, and why.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use hotcell_places::Places;
use hotcell_text::escaped_path;

use super::destination::{Destination, HostPattern};
use super::layer::entries;
use super::mount::{Mode, Mount};
use super::neighbour::Neighbour;
use super::network::Verdict;
use super::paths::{Rules, steers_git};
use super::pattern::{Rule, file_pattern};
use super::wording::quoted;
use super::{Policy, source};

/// What a cell can do with one host path, and which rule decides that.
pub struct Explanation {
    /// The path with its symlinks resolved.
    pub path: PathBuf,
    /// `private`, `protected`, `writable`, `copy-on-write`, `read-only` or `outside`.
    pub access: &'static str,
    /// Where the workspace or a mount puts the path in the cell.
    pub guest: Option<PathBuf>,
    /// The pattern that decides, if one does.
    pub rule: Option<Rule>,
    /// Sentences that give the cause, then the way to change it. Safe to show.
    pub reasons: Vec<String>,
}

/// Whether a cell can reach one destination, and which rule decides that.
pub struct DestinationExplanation {
    /// `allowed`, `denied` or `unlisted`.
    pub access: &'static str,
    /// The entry that decides, if one does.
    pub rule: Option<Rule>,
    /// As in [`Explanation`].
    pub reasons: Vec<String>,
}

impl Policy {
    /// Says what the policy makes of a connection to one host. Without a port, that is 443.
    pub fn explain_destination(&self, asked: &Destination) -> Result<DestinationExplanation> {
        ensure!(!matches!(asked.host, HostPattern::Beneath(_)), "name one host, with no *");
        let (host, port) = (asked.host.to_string(), asked.port.unwrap_or(443));
        let falls = |key: &str, rule: &Rule| {
            format!("It falls under {} in {key} ({}).", quoted(&rule.pattern), rule.origin)
        };
        if let Verdict::Denied(rule) = self.verdict(&host, port) {
            let reasons =
                vec![falls("network.deny", &rule), "No allow or grant lifts that.".into()];
            return Ok(DestinationExplanation { access: "denied", rule: Some(rule), reasons });
        }
        let secrets = self.settings.secrets.iter();
        let lists = secrets.map(|(name, terms)| (format!("secrets.{name}.hosts"), &terms.hosts));
        let (mut rule, mut reasons) = (None, Vec::new());
        for (key, list) in lists.chain([("network.allow".into(), &self.settings.network.allow)]) {
            if let Some(set) = entries(list).iter().rfind(|set| set.value.covers(&host, port)) {
                let (pattern, origin) = (set.value.to_string(), set.origin.clone());
                reasons.push(falls(&key, rule.insert(Rule { pattern, origin, shipped: false })));
            }
        }
        if rule.is_none() {
            reasons.push(format!("To allow it, add \"{asked}\" to network.allow."));
        }
        let pinned = self.network.pin.get(&host).copied();
        let lists = self.request_rules(&host, port, pinned);
        reasons.extend(lists.lists().map(|list| format!("{list}.")));
        if let Some(pin) = self.settings.network.pin.get(&host) {
            reasons.push(format!("It is pinned to {} ({}).", pin.value, pin.origin));
        }
        Ok(DestinationExplanation {
            access: if rule.is_some() { "allowed" } else { "unlisted" },
            rule,
            reasons,
        })
    }

    /// Says what a cell can do with `path`, which is absolute and need not exist.
    pub fn explain(&self, path: &Path, places: &Places) -> Result<Explanation> {
        self.explain_with(path, places, |_| None)
    }

    /// As [`Self::explain`], but `judge` says what a cell sees of a file that no rule makes private.
    /// Where it has no answer, the file is judged as if its bytes were new to the cell.
    pub fn explain_with(
        &self,
        path: &Path,
        places: &Places,
        judge: impl FnOnce(&Path) -> Option<hotcell_credentials::Verdict>,
    ) -> Result<Explanation> {
        Ok(self.explain_resolved(&source::follow(path, &places.workspace)?.path, places, judge))
    }

    fn explain_resolved(
        &self,
        path: &Path,
        places: &Places,
        judge: impl FnOnce(&Path) -> Option<hotcell_credentials::Verdict>,
    ) -> Explanation {
        let workspace = &*places.workspace;
        let mode = if self.workspace_writable { Mode::Rw } else { Mode::Ro };
        let own =
            Mount { host: workspace.into(), guest: workspace.into(), mode, links: Vec::new() };
        let around = self.mounts.iter().chain([&own]).filter(|mount| path.starts_with(&mount.host));
        let mount = around.max_by_key(|mount| mount.host.as_os_str().len());
        let guest = mount.map(|mount| {
            mount.guest.iter().chain(path.iter().skip(mount.host.iter().count())).collect()
        });
        let because = |access, rule: Option<&Rule>, reasons| Explanation {
            path: path.to_owned(),
            access,
            guest: guest.clone(),
            rule: rule.cloned(),
            reasons,
        };

        let (private, protected) = (&self.paths.private, &self.paths.protected);
        let grant = self.granted.iter().find(|top| path.starts_with(top));
        let grant = grant.filter(|_| !path.starts_with(workspace));
        let in_grant = |rules: &Rules, access: &'static str| {
            let (at, rule) = rules.shipped_beneath(grant?, path)?;
            let reasons = by_rule(&format!("paths.{access}"), rule, Some(&at.to_string_lossy()));
            Some(because(access, Some(rule), reasons))
        };
        let firm = private.firmly_covering(path, workspace);
        if let Some(rule) = firm.or_else(|| private.reaching(path, workspace)) {
            let mut reasons =
                by_rule("paths.private", rule, firm.is_none().then_some(&*rule.pattern));
            if rule.shipped && path.starts_with(workspace) {
                reasons.push(KNOWN_BYTES.to_owned());
            }
            return because("private", Some(rule), reasons);
        }
        let Some(mount) = mount else { return because("outside", None, vec![OUTSIDE.to_owned()]) };
        if let Some(found) = in_grant(private, "private") {
            return found;
        }
        let lift = match path.strip_prefix(workspace) {
            Ok(beneath) => file_pattern(beneath),
            Err(_) => path.to_string_lossy().into_owned(),
        };
        let is_of_project = grant.is_some() && !self.paths.frees(path, workspace);
        if let Some(rule) = is_of_project.then(|| Neighbour::covering(path, places)).flatten() {
            return because("private", Some(&rule), by_rule("paths.private", &rule, Some(&lift)));
        }
        let top = grant.map_or(workspace, PathBuf::as_path);
        let verdict = || judge(path).unwrap_or_else(|| self.paths.by_content(path, top, workspace));
        if !steers_git(path)
            && let Some(reasons) = by_content(verdict(), &lift)
        {
            return because("private", None, reasons);
        }
        if let Some(found) = in_grant(protected, "protected") {
            return found;
        }
        let firm = protected.firmly_covering(path, workspace);
        if let Some(rule) = firm.or_else(|| protected.covering(path, workspace)) {
            let reasons =
                by_rule("paths.protected", rule, firm.is_none().then_some(&*rule.pattern));
            return because("protected", Some(rule), reasons);
        }
        if path.strip_prefix(workspace).is_ok_and(steers_git) || grant.is_some() && steers_git(path)
        {
            return because("protected", None, vec![GIT.to_owned()]);
        }
        let access = match mount.mode {
            Mode::Ro => "read-only",
            Mode::Cow => "copy-on-write",
            Mode::Rw => "writable",
        };
        let mode = mount.mode.name();
        let reason = if *mount == own {
            format!("It is in the workspace, and workspace.mode is \"{mode}\".")
        } else {
            let (host, guest) = (escaped_path(&mount.host), escaped_path(&mount.guest));
            format!("It is in the {mode} mount of {host} at {guest}.")
        };
        because(access, None, vec![reason])
    }
}

const KNOWN_BYTES: &str = "It stays readable while the cell already knows its bytes: \
    they equal a file in git's index, or a file tool wrote them.";
const OUTSIDE: &str = "It is in neither the workspace nor a mount. A cell sees it, and never \
    changes it, only if it belongs to the system folders or a toolchain. A [[mount]] brings it in.";
const GIT: &str = "Git's hooks and config are always protected, because the host's git would run \
    or obey them. So is the folder that core.hooksPath names. No pattern lifts this: \
    make the change on the host. A cell sees the config without its credentials.";

fn by_content(verdict: hotcell_credentials::Verdict, lift: &str) -> Option<Vec<String>> {
    let cause = match verdict {
        hotcell_credentials::Verdict::Open => return None,
        hotcell_credentials::Verdict::Withheld(cause) => {
            format!("It is withheld, because {}.", cause.clause())
        }
        hotcell_credentials::Verdict::Cleaned(_) => {
            "A cell sees a read-only copy, without its credentials.".into()
        }
    };
    let way = format!("To show all of it, add {} to paths.private.", quoted(&format!("!{lift}")));
    Some(vec![cause, way, KNOWN_BYTES.to_owned()])
}

/// `lift` is what lifts the rule after a `!`, if anything does.
fn by_rule(key: &str, rule: &Rule, lift: Option<&str>) -> Vec<String> {
    let way = match lift {
        Some(lift) => format!("To lift the rule, add {} to {key}.", quoted(&format!("!{lift}"))),
        None => "No policy can lift this rule.".to_owned(),
    };
    vec![format!("It falls under {} in {key} ({}).", quoted(&rule.pattern), rule.origin), way]
}
