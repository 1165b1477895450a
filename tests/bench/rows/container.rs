//! A cell in Docker, beside Docker itself.

use hotcell_tests::{IMAGE, Lab};

use super::Row;
use crate::fixture::{bare, in_cell, warm_server};
use crate::timing::{interleave, time, time_command};

pub const WARM: Row = Row {
    name: "docker-exec",
    measures: "A warm `exec` of `true` in a Docker cell, against `docker exec`",
    // 15 times as fast.
    at_most: Some(0.066),
    goal: None,
    measure: || {
        let lab = lab();
        let mut server = warm_server(&lab);
        let container =
            lab.host(&format!("docker run --detach --rm --network=none {IMAGE} sleep 120")).ok();
        let mut theirs = bare(&lab, &["docker", "exec", &container, "bash", "-c", "true"]);
        let ours = || time(|| assert_eq!(server.exec("true").stdout(), ""));
        let figure = interleave(50, ours, || time_command(&mut theirs));
        lab.host(&format!("docker kill {container}")).ok();
        server.finish();
        figure
    },
};

pub const START: Row = Row {
    name: "docker-start",
    measures: "`hotcell run -- /bin/true` on Docker, against `docker run --rm --network=none`",
    at_most: Some(1.3),
    goal: None,
    measure: || {
        let lab = lab();
        let mut ours = in_cell(&lab, &["/bin/true"]);
        let mut theirs =
            bare(&lab, &["docker", "run", "--rm", "--network=none", IMAGE, "/bin/true"]);
        interleave(20, || time_command(&mut ours), || time_command(&mut theirs))
    },
};

fn lab() -> Lab {
    Lab::on_engine("docker").expect("this row needs Docker")
}
