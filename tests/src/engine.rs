//! Real container engines, and an image for them that is made from this machine's own programs.

use std::env;
use std::fs::File;

use rustix::process::geteuid;

use crate::{Lab, not_for_this_user, skip};

/// It stays in the engine for the next run. A change of the recipe needs a new tag.
pub const IMAGE: &str = "localhost/hotcell-tests:2";

const RECIPE: &str = r#"
set -e
mkdir ~/image && cd ~/image && mkdir bin etc
for program in /bin/bash /usr/bin/git; do
    cp --parents --dereference $program $(ldd $program | grep -o '/[^ ]*') .
done
cp /bin/busybox bin
cp /etc/ld.so.cache etc
for name in $(bin/busybox --list); do [ -e bin/$name ] || ln -s busybox bin/$name; done
mkdir -p usr/share/git-core/templates
echo root:x:0:0::/root:/bin/sh >etc/passwd
echo root:x:0: >etc/group
tar -c . | $ENGINE import --change 'ENV FROM_IMAGE=yes' - $IMAGE
cd && rm -r image
"#;

impl Lab {
    /// Makes sure that `engine` answers and has [`IMAGE`]. Skips if it cannot.
    pub fn has_engine(&mut self, engine: &str) -> bool {
        // Podman's default runtime refuses hybrid cgroups, and its default limits may be above ours.
        let settings = "[engine]\nruntime = 'runc'\n[containers]\ndefault_ulimits = ['nofile=4096:4096', 'nproc=8192:8192']\n";
        let settings = self.write(self.root.join("containers.conf"), settings);
        self.set_env("CONTAINERS_CONF", settings);
        // Rootless Podman has one set of locks for a user, so two stores would deadlock.
        if let Some(home) = env::home_dir().filter(|_| engine == "podman") {
            self.set_env("XDG_DATA_HOME", home.join(".local/share"));
        }
        self.set_env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin");
        if !self.needs(&[engine, "busybox"]) {
            return false;
        }
        let has_image = || self.host(&format!("{engine} image inspect {IMAGE}")).status == 0;
        if has_image() {
            return true;
        }
        // One test imports the image while the others wait. Each may be a process of its own, and
        // their program is a file that all of them can lock.
        let alone = env::current_exe().and_then(File::open).expect("open this program");
        alone.lock().expect("lock this program");
        if !has_image() {
            let answer = self.host(&format!("{engine} info"));
            if answer.status != 0 {
                skip(&format!("{engine} does not answer: {}", answer.stderr.trim()));
                return false;
            }
            self.host(&format!("ENGINE={engine} IMAGE={IMAGE}\n{RECIPE}")).ok();
        }
        true
    }

    /// A lab with a repository, whose cells are containers of `engine`.
    pub fn on_engine(engine: &str) -> Option<Self> {
        let has_account = || Self::new().host("id -un").status == 0;
        if engine == "podman" && !geteuid().is_root() && !has_account() {
            not_for_this_user("rootless Podman needs an account; `make test-vm` has one");
            return None;
        }
        let mut lab = Self::with_repository();
        lab.has_engine(engine).then(|| {
            lab.start_policies_with(&format!(
                "backend = '{engine}'\ncontainer.image = '{IMAGE}'\n"
            ));
            lab
        })
    }

    /// As [`Self::on_engine`], but the engine finds none of the lab's files, like one on another machine.
    pub fn on_far_engine(engine: &str) -> Option<Self> {
        let mut lab = Self::on_engine(engine)?;
        let root = lab.root.display().to_string();
        lab.wrap(
            engine,
            &format!(r#"set -- "${{@//source={}/source=\/absent}}""#, root.replace('/', "\\/")),
        );
        lab.has_far_engine = true;
        lab.clearing = Some(format!(
            "for copy in ~/.local/state/hotcell/workspaces/v1/*/remote/*/*/copy; do
                [[ -e $copy ]] || continue
                # A container may still be on its way out.
                for _ in {{1..100}}; do {engine} volume rm --force hotcell-$(<$copy) && break; sleep .2; done
            done"
        ));
        Some(lab)
    }

    /// Puts a script in front of the real `engine`, which it finds in `$REAL`.
    pub fn wrap(&mut self, engine: &str, script: &str) {
        let real = self.host(&format!("command -v {engine}")).ok();
        self.write_program(
            format!("~/wrappers/{engine}"),
            format!("#!/bin/bash\nREAL={real}\n{script}\nexec $REAL \"$@\"\n"),
        );
        self.put_on_path(&["~/wrappers"]);
    }

    /// The names of this lab's containers that `engine` still has.
    pub fn containers(&self, engine: &str, names: &[String]) -> Vec<String> {
        let all = self
            .host(&format!(
                "{engine} ps --all --filter label=hotcell.cell --format '{{{{.Names}}}}'"
            ))
            .ok();
        all.lines().map(str::to_owned).filter(|name| names.contains(name)).collect()
    }

    /// The names of the containers that this lab's brains have made and not cleared.
    pub fn launched(&self, engine: &str) -> Vec<String> {
        let folder = self.path(format!("~/.local/state/hotcell/containers/{engine}"));
        let names = std::fs::read_dir(folder).into_iter().flatten().flatten();
        names.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    }
}
