//! `devices`, with stand-ins: nodes of a GPU's names that are really `/dev/zero`, in a `/dev` that
//! only the test's own mount namespace has.

use std::path::PathBuf;

use hotcell_tests::{Lab, Mcp, Outcome, hotcell_binary, needs_root};
use serde_json::json;

const GPU: &str = "nvidia0 nvidiactl nvidia-uvm kfd dri/renderD128";
/// Only members of this group may open `kfd` and the render node.
const RENDER: u32 = 54_300;

const MACHINE: &str = r#"
mkdir -p ~/dev ~/layers && mount -t tmpfs -o mode=755 dev ~/dev && cd ~/dev
mkdir dri pts shm serial && mount --rbind /dev/pts pts && mount --rbind /dev/shm shm
cp -a /dev/{null,zero,full,random,urandom,tty,ptmx,fd,stdin,stdout,stderr} .
for name in $GPU dri/card0 board; do mknod -m 666 $name c 1 5; done
chmod 660 kfd dri/renderD128 && chgrp $RENDER kfd dri/renderD128
ln -s ../board serial/by-name && ln -s /etc/passwd file
# Nobody can open these, and nothing tries to.
while read name node; do mknod -m 0 $name $node; done <<END
disk b 240 200
memory c 1 1
console c 4 63
keys c 13 255
END
mount --rbind ~/dev /dev
mount -t tmpfs layers ~/layers && cd ~/layers && mkdir -p upper/lib64 upper/bin work
echo driver >upper/lib64/libcuda.so.570.1 && ln -s libcuda.so.570.1 upper/lib64/libcuda.so.1
printf '#!/bin/sh\nexec 3<>/dev/nvidiactl && echo one GPU\n' >upper/bin/nvidia-smi
chmod +x upper/bin/nvidia-smi
mount -t overlay -o lowerdir=/usr,upperdir=upper,workdir=work usr /usr
cd ~/project
"#;

/// A program that runs its arguments on a machine with the stand-ins.
fn machine(lab: &Lab) -> Option<PathBuf> {
    let script = format!(
        "#!/bin/bash\nset -e\n[ \"$INSIDE\" ] || INSIDE=1 exec unshare --mount bash $0 \"$@\"\n\
         GPU='{GPU}' RENDER={RENDER}\n{MACHINE}\nexec \"$@\""
    );
    needs_root("only root can make device files").then(|| lab.write("~/machine", script))
}

fn hotcell(lab: &Lab, arguments: &[&str]) -> Outcome {
    let mut command = lab.command("bash");
    Outcome::of(command.arg(lab.path("~/machine")).arg(hotcell_binary()).args(arguments))
}

fn cell(lab: &Lab, line: &str) -> Outcome {
    hotcell(lab, &["run", "--", "bash", "-c", line])
}

/// Reads, writes and controls each node, and names a thread as CUDA does.
fn use_gpu() -> String {
    format!(
        "set -e; for name in {GPU}; do head -c1 /dev/$name >/dev/null; echo >/dev/$name
            stty -F /dev/$name 2>&1 | grep -q -e Inappropriate -e 'Not a tty'; done
        echo cuda >/proc/self/task/$$/comm; ! test -e /dev/dri/card0 && nvidia-smi"
    )
}

#[test]
fn a_cell_has_the_devices_that_its_policy_lists_and_no_others() {
    let lab = Lab::new();
    let Some(_) = machine(&lab) else { return };
    assert!(!cell(&lab, "ls /dev").ok().contains("nvidia"));
    lab.policy("devices = ['gpu']");
    assert_eq!(cell(&lab, &use_gpu()).ok(), "one GPU");
    assert_eq!(cell(&lab, "cat /sys/dev/char/1:5/dev /usr/lib64/libcuda.so.1").ok(), "1:5\ndriver");
    cell(&lab, "chmod 600 /dev/nvidia0").denied("Read-only");
    cell(&lab, "head -c1 /dev/board").denied("No such file");
    hotcell(&lab, &["run", "--role", "reviewer", "--", "nvidia-smi"]).denied("/dev/nvidiactl");

    lab.policy("devices = ['/dev/serial/by-name', '/dev/unplugged']");
    let used = cell(&lab, "echo >/dev/serial/by-name && echo >/dev/board && ! test -e /dev/kfd");
    used.says("no /dev/unplugged, which `devices` lists").ok();
}

#[test]
fn an_ordinary_user_needs_the_group_of_a_device() {
    let lab = Lab::new();
    let Some(machine) = machine(&lab) else { return };
    lab.policy("devices = ['/dev/kfd']");
    lab.host(&format!("cp {} ~/hotcell; chown -R 54321 ~/..", hotcell_binary().display())).ok();
    let as_member_of = |group| {
        let user = format!("setpriv --reuid 54321 --regid 54321 --groups {group} --inh-caps -all");
        lab.host(&format!(
            "bash {} {user} ~/hotcell run -- sh -c 'echo >/dev/kfd'",
            machine.display()
        ))
    };
    as_member_of(RENDER).ok();
    as_member_of(RENDER + 1).denied("you cannot open it");
}

#[test]
fn a_container_gets_the_nodes_their_group_and_nvidias_libraries() {
    for engine in ["docker", "podman"] {
        let Some(mut lab) = Lab::on_engine(engine) else { continue };
        let Some(_) = machine(&lab) else { return };
        if engine == "docker" {
            // Its daemon does not see our namespace, so it is given copies of the stand-ins.
            // Nor can it mount their libraries.
            lab.write("~/machine", lab.read("~/machine").replace("mount -t overlay", "#"));
            lab.wrap(
                engine,
                r#"mkdir -p ~/nodes; cp -a /dev/{nvidia*,kfd,dri} ~/nodes 2>/dev/null
                set -- "${@//--device=\/dev/--device=$HOME/nodes}""#,
            );
        }
        lab.policy("devices = ['gpu']\ncontainer.user = '54321:54321'");
        lab.host("chmod 755 . ~ ~/..").ok();
        let line = match engine {
            "docker" => use_gpu().replace("nvidia-smi", "true"),
            _ => use_gpu() + "; cat $LD_LIBRARY_PATH/libcuda.so.1",
        };
        let printed = if engine == "docker" { "" } else { "one GPU\ndriver" };
        assert_eq!(cell(&lab, &line).ok(), printed, "{engine}");
    }
}

#[test]
fn a_device_that_leads_around_the_walls_is_refused() {
    let lab = Lab::new();
    let Some(_) = machine(&lab) else { return };
    for (device, reason) in [
        ("/dev/disk", "block device"),
        ("/dev/memory", "the host's memory"),
        ("/dev/console", "terminal"),
        ("/dev/keys", "input device"),
        ("/dev/file", "no device"),
        ("/dev/dri", "folder"),
        ("/dev/pts/0", "its own"),
        ("/dev/../etc/passwd", "beneath /dev"),
        ("/dev/nvidia*", "one file"),
        ("GPU", "neither"),
    ] {
        lab.policy(&format!("devices = ['{device}']"));
        cell(&lab, "touch ran").refused(reason).says("policy.toml:1");
    }
    assert!(!lab.exists("ran"));
    lab.policy("devices = ['/dev/dri/card0']");
    cell(&lab, "echo >/dev/dri/card0").ok();
}

#[test]
fn devices_need_trust_and_a_cell_on_this_machine() {
    let lab = Lab::new();
    lab.write("hotcell.toml", "devices = ['gpu']");
    lab.cell("true").refused("devices = \"gpu\"");
    lab.hotcell(&["trust", "--yes"]).ok();
    lab.cell("true").ok();
    for lab in [Lab::over_ssh(), Lab::on_far_engine("docker")].into_iter().flatten() {
        lab.policy("devices = ['/dev/unplugged']");
        lab.cell("true").refused("cannot have `devices`");
    }
}

#[test]
fn a_missed_device_becomes_a_request() {
    let lab = Lab::new();
    let Some(machine) = machine(&lab) else { return };
    let mut server = lab.command("bash");
    server.arg(machine).arg(hotcell_binary()).arg("mcp");
    let mut mcp = Mcp::spawn(&mut server);
    let request = |device| json!({"action": "request", "device": device});
    mcp.call("sandbox_request", request("/dev/disk")).refused("block device");
    mcp.call("sandbox_request", request("/dev/unplugged")).refused("has no /dev/unplugged");
    assert!(mcp.exec("cat /dev/disk /dev/unplugged")["notes"].is_null());

    let quiet = "nvidia-smi 2>/dev/null || echo on the processor";
    mcp.exec(quiet).notes("has a gpu").notes("hotcell approve");
    assert!(mcp.exec(quiet)["notes"].is_null());
    mcp.exec("echo 'No CUDA GPUs are available'; false").notes("hotcell approve");
    mcp.exec("cat /dev/board").notes("has a /dev/board");
    let requests = lab.hotcell(&["requests", "--json"]).json()["requests"].take();
    let asked: Vec<_> = requests.as_array().unwrap().iter().map(|it| &it["device"]).collect();
    assert_eq!(asked, ["gpu", "/dev/board"]);

    lab.hotcell(&["approve", "--yes", "--save", requests[0]["id"].as_str().unwrap()]).ok();
    assert_eq!(mcp.exec("nvidia-smi").stdout(), "one GPU");
    assert_eq!(cell(&lab, "nvidia-smi").ok(), "one GPU");
    lab.hotcell(&["revoke", "gpu"]).ok();
    assert_ne!(mcp.exec("nvidia-smi")["exit_code"], 0);
    cell(&lab, "nvidia-smi").denied("/dev/nvidiactl");
    lab.hotcell(&["grant", "--device", "/dev/board"]).ok();
    mcp.exec("echo >/dev/board").stdout();
}
