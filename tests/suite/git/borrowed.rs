//! Repositories that borrow another's objects.

use hotcell_tests::on_every_backend;

use super::*;

const ALTERNATES: &str = ".git/objects/info/alternates";

on_every_backend!(a_chain_of_shared_clones_has_its_history, work_names_no_other_repository);

fn a_chain_of_shared_clones_has_its_history(mut lab: Lab) {
    lab.host(
        "git clone -q --shared . ~/middle && git -C ~/middle commit -q --allow-empty -m second &&
         git clone -q --reference ~/middle file://$HOME/middle ~/last",
    )
    .ok();
    lab.workspace = lab.path("~/last");
    let line = "git commit -q --allow-empty -m third && git log --format=%s";
    assert_eq!(lab.cell(line).ok(), "third\nsecond\nfirst");
    lab.cell("touch ~/project/.git/objects/new").denied("Read-only");
    lab.cell("cat ~/project/.git/config").denied("No such file");
}

/// Makes the repository `~/secret`, and returns a line that reads its file.
fn secret_repository(lab: &Lab) -> String {
    let blob =
        lab.host("git init -q ~/secret && echo hidden | git -C ~/secret hash-object -w --stdin");
    format!("git cat-file -p {}", blob.ok())
}

fn work_names_no_other_repository(lab: Lab) {
    let read = secret_repository(&lab);
    let line = format!("echo {}/secret/.git/objects >{ALTERNATES}", lab.home.display());
    lab.cell_proposes(&line, ALTERNATES).ok();
    lab.cell(&read).denied("Not a valid object");
    lab.host(&line).ok();
    assert_eq!(lab.cell(&read).ok(), "hidden");
}

#[test]
fn no_detour_of_work_brings_a_repository_into_a_later_cell() {
    let name = "echo ~/secret/.git/objects";
    let bare = "mkdir -p b/objects/info b/refs";
    let own = format!("echo $PWD/b/objects >{ALTERNATES}");
    for way in [
        format!("echo ../../../secret/.git/objects >{ALTERNATES}"),
        format!(
            "mkdir i && {name} >i/alternates && rm -r .git/objects/info; mv i .git/objects/info"
        ),
        format!("{name} >a && ln a {ALTERNATES}"),
        format!("{bare} && {name} >b/objects/info/alternates && {own}"),
        format!("{bare} && {name} >b/objects/info/alternates && {own}; cp .git/HEAD b"),
        format!("{bare} && {own} && rm -r b && ln -s ~/secret/.git b"),
    ] {
        let lab = Lab::with_repository();
        let read = secret_repository(&lab);
        lab.cell(&way);
        lab.cell(&format!("test ! -e ~/secret && ! {read}")).ok();
    }
}

#[test]
fn work_clones_its_own_workspace_and_that_widens_no_cell_in_the_clone() {
    let mut lab = Lab::with_repository();
    assert_eq!(lab.cell("git clone -q --shared . a && git clone -q a b").stderr, "");
    lab.assert_waiting(&[]);
    assert_eq!(lab.host("git -C b log --format=%s").ok(), "first");
    let objects = lab.path(".git/objects");
    lab.workspace = lab.path("a");
    lab.cell("git log").says("could have written that line").denied("bad object");
    lab.policy(&format!("[[mount]]\nhost = '{}'", objects.display()));
    assert_eq!(lab.cell("git log --format=%s").ok(), "first");
}

#[test]
fn an_unpacked_alternates_file_brings_nothing() {
    let lab = Lab::with_repository();
    let read = secret_repository(&lab);
    lab.host(&format!("echo ../../../secret/.git/objects >{ALTERNATES}")).ok();
    assert_eq!(lab.cell(&read).ok(), "hidden");
    lab.host("tar cf ~/a.tar --mtime 2020-01-01 .git && rm -rf .git && tar xf ~/a.tar").ok();
    lab.cell(&read).says("unpacked").says("hotcell grant").denied("Not a valid object");
}
