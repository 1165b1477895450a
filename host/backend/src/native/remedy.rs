//! What a person can do when this machine refuses a wall.

use std::path::Path;

use hotcell_protocol::message::FaultKind;

const IN_CONTAINER: &str = "hotcell seems to run inside a container, whose engine forbids this. Run hotcell on \
    the host, or start the container with `--security-opt seccomp=unconfined --security-opt \
    apparmor=unconfined --security-opt systempaths=unconfined`.";

const APPARMOR: &str = "AppArmor restricts user namespaces here, as on Ubuntu 24.04. Allow them for hotcell \
    alone with this profile:\n  hotcell doctor --apparmor-profile | sudo tee /etc/apparmor.d/hotcell && sudo \
    apparmor_parser -r /etc/apparmor.d/hotcell\nOr use a container: `--backend docker --image IMAGE`.";

/// What a person can do when this machine's kernel refuses a wall with this kind of fault.
pub fn host_remedy(kind: FaultKind) -> Option<String> {
    remedy_on(kind, &|path| std::fs::read_to_string(Path::new(path)).ok())
}

/// `read` gives the content of a file of the machine.
fn remedy_on(kind: FaultKind, read: &dyn Fn(&str) -> Option<String>) -> Option<String> {
    let setting_is = |name: &str, value: &str| {
        read(&format!("/proc/sys/{name}")).is_some_and(|now| now.trim() == value)
    };
    let restricted = || setting_is("kernel/apparmor_restrict_unprivileged_userns", "1");
    let contained =
        || ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| read(marker).is_some());
    let remedy: String = match kind {
        FaultKind::Namespaces if restricted() => APPARMOR.into(),
        FaultKind::Namespaces if setting_is("kernel/unprivileged_userns_clone", "0") => {
            "User namespaces are switched off. Allow them with `sudo sysctl kernel.unprivileged_userns_clone=1`.".into()
        }
        FaultKind::Namespaces if setting_is("user/max_user_namespaces", "0") => {
            "User namespaces are switched off. Allow them with `sudo sysctl user.max_user_namespaces=15000`.".into()
        }
        FaultKind::Namespaces => "A cell needs user namespaces. They are refused inside another sandbox, another \
            cell or a chroot, so run hotcell outside those. On Ubuntu, `hotcell doctor --apparmor-profile` prints \
            the AppArmor profile that allows them."
            .into(),
        FaultKind::Proc => "The kernel refuses a new /proc where parts of the present one are covered, as in a \
            container. Run hotcell on the host, or start the container with `--security-opt systempaths=unconfined`."
            .into(),
        FaultKind::Landlock => "Use Linux 5.19 or later with `landlock` in its `lsm=` list. To do without this \
            second wall, put `landlock = \"optional\"` in your policy."
            .into(),
        FaultKind::Seccomp => "Use a kernel that was built with CONFIG_SECCOMP_FILTER.".into(),
        FaultKind::Limits => "Kernel limits need cgroup v2 with a systemd session (log in, or run `loginctl \
            enable-linger`), or root. Without `limits.enforce = \"kernel\"`, a watchdog stands in for them."
            .into(),
        FaultKind::Mount => "Check the mounts with `hotcell policy show`, and the machine with `hotcell doctor`.".into(),
        _ => return None,
    };
    // The marker can be a leftover of the image that a machine was made from, so it only adds.
    let engine_may_refuse = matches!(kind, FaultKind::Namespaces | FaultKind::Proc) && contained();
    Some(if engine_may_refuse { format!("{IN_CONTAINER}\nOtherwise: {remedy}") } else { remedy })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(files: &[(&str, &str)]) -> String {
        let read = |path: &str| {
            files.iter().find(|(name, _)| path.ends_with(name)).map(|(_, text)| (*text).to_owned())
        };
        remedy_on(FaultKind::Namespaces, &read).unwrap()
    }

    #[test]
    fn each_cause_of_refused_namespaces_has_its_own_remedy() {
        assert_eq!(on(&[("apparmor_restrict_unprivileged_userns", "1\n")]), APPARMOR);
        assert_ne!(on(&[("apparmor_restrict_unprivileged_userns", "0\n")]), APPARMOR);
        assert!(on(&[(".dockerenv", "")]).starts_with(IN_CONTAINER));
        assert!(
            on(&[("unprivileged_userns_clone", "0\n")]).contains("unprivileged_userns_clone=1")
        );
        assert!(on(&[("max_user_namespaces", "0\n")]).contains("max_user_namespaces=15000"));
    }
}
