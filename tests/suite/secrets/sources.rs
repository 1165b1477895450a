//! Where a value comes from, and what is said when it does not.

use hotcell_tests::{Lab, Lasting, Mcp};

use super::{Site, VALUE};

fn exposing(lab: &Lab, source: &str) {
    lab.policy(&format!("[secrets.TOKEN]\n{source}\nexpose = true\n"));
}

#[test]
fn a_value_comes_from_a_variable_a_file_or_a_command() {
    let mut lab = Lab::new();
    lab.set_env("HOST_TOKEN", VALUE);
    lab.write("~/token", format!("{VALUE}\r\n"));
    for source in [
        "from_env = 'HOST_TOKEN'",
        "from_file = '~/token'",
        "from_command = ['printenv', 'HOST_TOKEN']",
    ] {
        exposing(&lab, source);
        assert_eq!(lab.cell(r#"echo "<$TOKEN>""#).ok(), format!("<{VALUE}>"), "{source}");
    }
}

#[test]
fn a_secret_that_cannot_be_had_stops_the_cell_and_is_not_shown() {
    let mut lab = Lab::new();
    lab.set_env("HOST_TOKEN", VALUE);
    lab.write("~/empty", "\n");
    lab.write("~/short", "abc");
    lab.write("~/long", VALUE.repeat(3000));
    let failing = "from_command = ['sh', '-c', 'echo $HOST_TOKEN; echo $HOST_TOKEN >&2; exit 3']";
    for (source, why) in [
        ("from_env = 'ABSENT'", "the variable ABSENT is not set"),
        ("from_file = '~/absent'", "absent"),
        ("from_file = '~/empty'", "its value is empty"),
        ("from_file = '~/short'", "under 4 bytes"),
        ("from_file = '~/long'", "over 64 KiB"),
        ("from_command = ['absent']", "there is no `absent`"),
        ("from_command = ['yes']", "printed over 64 KiB"),
        (r"from_command = ['printf', 'ab\0cd']", "holds a NUL"),
        (failing, "`sh` failed (exit status: 3)"),
    ] {
        exposing(&lab, source);
        let outcome = lab.cell("touch ran");
        assert!(!outcome.refused("the secret TOKEN").says(why).stderr.contains(VALUE));
    }
    assert!(!lab.exists("ran"));
    assert!(!Mcp::start(&lab).exec("true").refused("the secret TOKEN").text.contains(VALUE));

    lab.policy("[secrets.TOKEN]\nfrom_command = ['printf', 'two\\nlines']\nhosts = ['api.test']");
    lab.cell("true").refused("no header can hold");
}

#[test]
fn no_program_of_the_workspace_fetches_a_secret() {
    let mut lab = Lab::new();
    let script = format!("#!/bin/sh\necho {VALUE}\n");
    lab.write("~/script", script);
    lab.host("install -D ~/script bin/fetch-token").ok();
    lab.put_on_path(&["bin", "~/bin"]);
    exposing(&lab, "from_command = ['fetch-token']");
    lab.cell("true").refused("outside the workspace");
    lab.host("install -D ~/script ~/bin/fetch-token").ok();
    assert_eq!(lab.cell("echo $TOKEN").ok(), VALUE);
}

#[test]
fn a_brokered_value_does_not_come_in_by_its_source() {
    let mut site = Site::on(Lab::new());
    site.lab.set_env("HOST_COPY", format!("Bearer {VALUE}"));
    site.lab.set_env("HOST_PLAIN", "plain");
    let file = site.write("token.txt", VALUE);
    let filed = format!("[secrets.FILED]\nfrom_file = '{}'\nhosts = ['api.test']", file.display());
    site.policy(&format!("env.pass = ['HOST_*']\n{}{filed}", site.usual_policy()));
    let lab = Lasting::up(site.lab);
    for seen in [lab.exec("env; cat token.txt"), lab.cell("env; cat token.txt")] {
        assert!(seen.says("token.txt").ok().contains("HOST_PLAIN=plain"), "{seen:?}");
        assert!(!seen.stdout.contains(VALUE), "{seen:?}");
    }
}
