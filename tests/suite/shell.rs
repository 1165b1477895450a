//! `hotcell shell`

use hotcell_tests::{Lab, Mcp, Screen, on_bound_workspaces};

on_bound_workspaces!(the_prompt_names_the_cell_and_undo_takes_the_shells_work_back);

fn the_prompt_names_the_cell_and_undo_takes_the_shells_work_back(lab: Lab) {
    lab.write("~/diary", "dear");
    for shell in ["/bin/bash", "/bin/sh", "/no/such/shell", ""] {
        let mut screen =
            Screen::open(&lab, &format!("SHELL={shell} $HOTCELL shell; echo ended $?"));
        screen.await_text("in a new cell");
        screen.await_text("(hotcell) ");
        screen.press("rm README; test -e ~/diary || echo walled-$((6 * 7))\r");
        screen.await_text("walled-42");
        assert!(!screen.await_text("(hotcell) ").contains("job control"));
        screen.press("exit 3\r");
        screen.await_text("ended 3");
        assert!(!lab.exists("README") && screen.is_cooked());
        lab.hotcell(&["undo", "--yes"]).ok();
        assert!(lab.exists("README"));
    }
}

#[test]
fn it_joins_the_editors_cell_but_not_another_shells() {
    let lab = Lab::new();
    let mut first = Screen::open(&lab, "$HOTCELL shell");
    first.await_text("(hotcell) ");
    hotcell_tests::eventually("it is listed", || lab.hotcell(&["ls"]).stdout.contains(" run "));
    Screen::open(&lab, "$HOTCELL shell").await_text("in a new cell");

    let mut editor = Mcp::start(&lab);
    editor.exec("echo from-the-agent >/tmp/note").stdout();
    let mut screen = Screen::open(&lab, "$HOTCELL shell; echo ended $?");
    screen.await_text("in the running cell");
    screen.await_text("(hotcell) ");
    screen.press("cat /tmp/note; exit\r");
    screen.await_text("from-the-agent");
    screen.await_text("ended 0");
    assert_eq!(editor.exec("cat /tmp/note").stdout(), "from-the-agent");
    lab.hotcell(&["shell", "--cell", "none"]).refused("none");
}
