//! What a newcomer types by mistake is answered with what was meant.

use hotcell_tests::{Lab, Lasting, Screen};

#[test]
fn a_host_in_the_place_of_a_path_is_pointed_to_its_option() {
    let lab = Lasting::up(Lab::new());
    for host in ["api.test", "localhost:5432", "https://api.test/v1"] {
        lab.hotcell(&["grant", host]).refused("put --network before it");
        lab.hotcell(&["policy", "explain", host]).says("put --network before it").ok();
    }
    lab.write("notes.md", "");
    for path in ["notes.md", "absent", "src/absent.rs", ".env"] {
        assert_eq!(lab.hotcell(&["policy", "explain", path]).stderr, "", "{path}");
    }
}

#[test]
fn a_grant_without_a_cell_says_that_it_needs_one() {
    let refused = Lab::new().hotcell(&["grant", "--save", "--network", "api.test"]);
    refused.refused("a grant needs a running cell").says("hotcell up");
}

#[test]
fn a_call_without_json_is_shown_one_that_works() {
    let lab = Lab::new();
    lab.hotcell(&["call", "exec", "ls"]).refused(r#"hotcell call exec '{"command": "ls"}'"#);
    lab.hotcell(&["call", "exec", r#"{"command": "ls"}"#]).ok();
}

#[test]
fn the_server_tells_a_person_what_it_waits_for() {
    let lab = Lab::new();
    let mut screen = Screen::open(&lab, "exec $HOTCELL mcp");
    screen.await_text("Ctrl-D ends it");
    screen.press("\x04");
    assert_eq!(screen.process.finish().status, 0);
    assert_eq!(lab.hotcell(&["mcp"]).stderr, "");
}

#[test]
fn a_line_of_shell_in_the_place_of_a_program_is_pointed_to_a_shell() {
    let lab = Lasting::up(Lab::new());
    for command in ["run", "exec"] {
        for program in ["ls | wc", "cd", "FOO=1"] {
            assert_eq!(lab.hotcell(&[command, "--", program]).says("sh -c").status, 127);
        }
        assert!(!lab.hotcell(&[command, "--", "no-such-program"]).stderr.contains("sh -c"));
    }
}

#[test]
fn a_variable_straight_under_env_is_pointed_to_its_table() {
    let lab = Lab::new();
    for (key, meant) in [("FOO", "env.set"), ("FILES", "env.files"), ("pas", "env.pass")] {
        lab.policy(&format!("[env]\n{key} = '1'"));
        lab.hotcell(&["policy", "check"]).says(&format!("nearest known key is \"{meant}\""));
    }
}
