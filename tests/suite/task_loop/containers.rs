//! A loop whose cells are containers, which cannot change their mounts.

use super::*;

#[test]
fn commands_go_on_after_one_that_makes_the_cell_start_afresh() {
    let Some(lab) = Lab::on_engine("docker") else { return };
    let commands = |name| {
        format!(
            "['touch ~/kept /tmp/lost {name}/began; until [ -e {name}/saved ]; do sleep .05; done', \
             'test -e ~/kept && test ! -e /tmp/lost && grep fund {name}/.npmrc']"
        )
    };
    let (verify, deliver) = (commands("one"), commands("two"));
    let tasks = format!(
        "[[task]]\nid = 'a'\nprompt = 'A'\nverify = {verify}\n[deliver]\nrun = {deliver}\n"
    );
    let lab = script(lab, "", &(tasks + NO_SECOND_TRY));
    let names = ["one", "two"];
    names.iter().for_each(|name| _ = lab.write(format!("{name}/.npmrc"), "_authToken=hunter2\n"));
    std::thread::scope(|scope| {
        // A container cannot take off the mask that it began with.
        scope.spawn(|| {
            for name in names {
                hotcell_tests::eventually("a command runs", || lab.exists(format!("{name}/began")));
                lab.write(format!("{name}/.npmrc"), "fund=false\n");
                lab.write(format!("{name}/saved"), "");
            }
        });
        run(&lab, &[]).says("starts afresh").ok();
    });
}

#[test]
fn a_delivery_leaves_no_volume_on_an_engine_elsewhere() {
    let Some(lab) = Lab::on_far_engine("docker") else { return };
    let source = r#"grep " /.hotcell/state " /proc/self/mountinfo | grep -o "volumes/[^/]*""#;
    let tasks = format!(
        "[[task]]\nid = 'a'\nprompt = 'A'\nverify = ['{source} >agents']\n\
         [deliver]\nrun = ['{source} >deliverys']"
    );
    let lab = script(lab, "", &tasks);
    run(&lab, &[]).ok();
    let exists =
        |file| lab.host(&format!("docker volume inspect $(cut -d/ -f2 {file})")).status == 0;
    assert!(exists("agents") && !exists("deliverys"));
}
