//! Searches for a value where it must not be. Each search also finds one that was planted there.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use hotcell_tests::{Lab, Mcp, children, is_root};
use serde_json::json;

use super::{CURL, Site, VALUE, stars};

const PLANTED: &str = "planted-71c0de55a9e3b842";
const PLANTING: &str = "[secrets.PLANTED]\nfrom_env = 'HOST_PLANTED'\nexpose = true\n";
/// Larger mappings are reservations of address space.
const LARGEST_MAPPING: u64 = 256 << 20;

fn holds(bytes: &[u8], value: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(value)
}

fn tree(pid: u32) -> Vec<u32> {
    [pid].into_iter().chain(children(pid).into_iter().flat_map(tree)).collect()
}

/// All that a process can have written to, its arguments and environment included.
fn memory(pid: u32) -> Option<Vec<u8>> {
    let memory = File::open(format!("/proc/{pid}/mem")).ok()?;
    let mut all = Vec::new();
    for line in fs::read_to_string(format!("/proc/{pid}/maps")).ok()?.lines() {
        let (range, rights) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        if rights.starts_with("rw") && end - start <= LARGEST_MAPPING {
            let mut part = vec![0; (end - start) as usize];
            let _ = memory.read_exact_at(&mut part, start);
            all.extend(part.chunks(4096).filter(|page| **page != [0; 4096]).flatten());
        }
    }
    Some(all)
}

/// The files in the lab that hold `value`. They include hotcell's state, and so the record.
fn files_with(lab: &Lab, value: &str) -> String {
    lab.holders(&lab.root, value).iter().map(|file| format!("{file}\n")).collect()
}

fn a_brokered_secret_leaves_no_trace(
    mut lab: Lab,
    more: &str,
    first_process: impl Fn(&Lab, &Mcp) -> u32,
) {
    lab.set_env("HOST_PLANTED", PLANTED);
    let site = Site::with(lab, &format!("{PLANTING}{more}"));
    let mut mcp = Mcp::start(&site);
    let work = format!(
        "reply=$({CURL} -i $API/echo); basic=$(curl -sS -u me:$TOKEN $API/echo)
         echo $reply $basic $PLANTED | tee ~/kept /tmp/kept /dev/shm/kept kept
         cat /proc/[0-9]*/environ >environments 2>/dev/null
         tar -cf cell.tar /tmp/kept /dev/shm /run/hotcell ~/kept 2>/dev/null
         echo ready; read"
    );
    mcp.background_until(&work, "ready");
    assert_eq!(site.mock.heard()[0].header("authorization"), format!("Bearer {VALUE}"));
    let basic = site.last().header("authorization").replace("Basic ", "");

    // Only root can read the hands, which are not dumpable.
    let processes = tree(first_process(&site, &mcp));
    let memories: Vec<_> = processes.iter().map(|&pid| memory(pid)).collect();
    assert!(!is_root() || memories.iter().all(Option::is_some), "{processes:?}");
    let finds = |value| memories.iter().flatten().filter(|bytes| holds(bytes, value)).count();
    assert!(finds(PLANTED) > usize::from(is_root()), "{processes:?}");
    assert_eq!((finds(VALUE), finds(&basic)), (0, 0));

    let check_files = || {
        let planted = files_with(&site, PLANTED);
        for place in ["project/environments", "project/cell.tar", "project/kept", "state/hotcell"] {
            assert!(planted.contains(place), "{place}: {planted}");
        }
        assert_eq!(files_with(&site, VALUE) + &files_with(&site, &basic), "");
    };
    check_files();
    mcp.finish().ok();
    check_files();
    let record = site.hotcell(&["logs"]).ok();
    assert!(record.contains("api.test") && !record.contains(VALUE), "{record}");
}

#[test]
fn a_brokered_secret_leaves_no_trace_in_a_native_cell() {
    a_brokered_secret_leaves_no_trace(Lab::new(), "", |_, mcp| mcp.monitor_and_hands()[0]);
}

#[test]
fn a_brokered_secret_leaves_no_trace_in_a_container() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    a_brokered_secret_leaves_no_trace(lab, "[[mount]]\nhost = '/usr'\n", |lab, _| {
        let name = &lab.launched("docker")[0];
        lab.host(&format!("docker inspect --format '{{{{.State.Pid}}}}' {name}"))
            .ok()
            .parse()
            .unwrap()
    });
}

/// Returns the running session.
fn an_exposed_value_is_on_no_disk_or_command_line(lab: &mut Lab) -> Mcp {
    lab.set_env("HOST_TOKEN", VALUE);
    lab.set_env("HOST_PLANTED", PLANTED);
    lab.policy("[secrets.TOKEN]\nfrom_env = 'HOST_TOKEN'\nexpose = true\n");
    let mut mcp = Mcp::start(lab);
    // The first call, which may come before the value is fetched.
    let same = mcp.exec(&format!("test $TOKEN = {VALUE} && echo {PLANTED}"));
    assert_eq!(same.stdout().trim(), PLANTED);
    // Enough to overflow from memory into the spool's file.
    let job = mcp.background_until("yes $TOKEN | head -c 6000000; echo; echo ready; read", "ready");

    let brain = mcp.process.id();
    let of = |pid, part| fs::read(format!("/proc/{pid}/{part}")).unwrap_or_default();
    assert!(holds(&of(brain, "environ"), VALUE));
    assert!(tree(brain).into_iter().all(|pid| !holds(&of(pid, "cmdline"), VALUE)));
    // These are the monitor, the engine's client or ssh.
    assert!(children(brain).into_iter().all(|pid| !holds(&of(pid, "environ"), VALUE)));
    let open = fs::read_dir(format!("/proc/{brain}/fd")).unwrap().flatten().map(|fd| fd.path());
    let files: Vec<_> = open.filter(|fd| fd.is_file()).filter_map(|fd| fs::read(fd).ok()).collect();
    assert!(files.iter().any(|file| holds(file, &stars(VALUE))), "no spool");
    assert!(!files.iter().any(|file| holds(file, VALUE)));
    assert_eq!(files_with(lab, VALUE), "");
    mcp.job("kill", &job, json!({})).ok();
    mcp
}

#[test]
fn an_exposed_value_is_in_no_record() {
    let mut lab = Lab::new();
    an_exposed_value_is_on_no_disk_or_command_line(&mut lab).finish().ok();
    let record = lab.hotcell(&["logs"]).ok();
    assert!(record.contains(PLANTED) && !record.contains(VALUE), "{record}");
    assert!(files_with(&lab, PLANTED).contains("state/hotcell"));
    assert_eq!(files_with(&lab, VALUE), "");
}

#[test]
fn an_exposed_value_is_unknown_to_docker() {
    let Some(mut lab) = Lab::on_engine("docker") else { return };
    let _running = an_exposed_value_is_on_no_disk_or_command_line(&mut lab);
    let inspected = lab.host(&format!("docker inspect {}", lab.launched("docker")[0])).ok();
    assert!(inspected.contains("FROM_IMAGE=yes") && !inspected.contains(VALUE));
}

#[test]
fn an_exposed_value_is_unknown_to_ssh() {
    let Some(mut lab) = Lab::over_ssh() else { return };
    an_exposed_value_is_on_no_disk_or_command_line(&mut lab);
}
