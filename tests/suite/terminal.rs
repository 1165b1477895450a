//! `hotcell run` on a terminal, and what a cell may send to one.

use hotcell_tests::{Lab, Lasting, Screen};
use serde_json::json;

#[test]
fn vim_edits_a_file() {
    let lab = Lab::new();
    if !lab.needs(&["vim"]) {
        return;
    }
    lab.write("notes", "first words\n");
    let mut screen = Screen::open(&lab, "$HOTCELL run -- vim -u NONE notes; echo status=$?");
    screen.await_text("first words");
    screen.press("osecond\x1b:wq\r");
    screen.await_text("status=0");
    assert_eq!(lab.read("notes"), "first words\nsecond\n");
    assert!(screen.is_cooked());
}

#[test]
fn ctrl_c_interrupts_the_command() {
    let lab = Lab::new();
    let line = "$HOTCELL run -- sh -c 'echo ready; exec sleep 600'; echo status=$?";
    let mut screen = Screen::open(&lab, line);
    screen.await_text("ready");
    assert!(!screen.is_cooked());
    screen.press("\x03");
    screen.await_text("status=130");
    assert!(screen.is_cooked());
}

#[test]
fn ctrl_c_reaches_a_command_in_a_pipeline() {
    let lab = Lab::new();
    lab.write(
        "job",
        "trap 'echo caught >&2; exit 7' INT; echo ready >&2; while :; do sleep 0.1; done",
    );
    let line = "trap : INT; $HOTCELL run -- bash job >out; echo status=$?";
    let mut screen = Screen::open(&lab, line);
    screen.await_text("ready");
    assert!(screen.is_cooked());
    screen.press("\x03");
    screen.await_text("caught");
    screen.await_text("status=7");
}

#[test]
fn the_size_follows_the_window() {
    let lab = Lab::new();
    lab.write("job", "trap 'stty size; exit' WINCH; stty size; while :; do sleep 0.1; done");
    let mut screen = Screen::open(&lab, "$HOTCELL run -- bash job");
    screen.await_text("24 80");
    screen.resize(50, 132);
    screen.await_text("50 132");
}

#[test]
fn each_stream_is_a_terminal_only_if_ours_is() {
    let lab = Lab::new();
    lab.write(
        "job",
        "for fd in 0 1 2; do [ -t $fd ] && r+=t || r+=-; done; echo $r; echo said $r >&2",
    );
    let line =
        "$HOTCELL run -- bash job; echo | $HOTCELL run -- bash job; $HOTCELL run -- bash job >out";
    let mut screen = Screen::open(&lab, &format!("{line}; echo done"));
    for streams in ["ttt", "-tt", "--t"] {
        screen.await_text(&format!("said {streams}\r\n"));
    }
    screen.await_text("done");
    assert_eq!(lab.read("out"), "--t\n");
}

#[test]
fn a_cell_cannot_type_into_the_hosts_terminal() {
    let lab = Lab::new();
    if !lab.needs(&["python3"]) {
        return;
    }
    let program = "
import fcntl, glob, os, termios
for path in ['/dev/tty', '/proc/self/fd/0', *glob.glob('/dev/pts/[0-9]*')]:
    terminal = os.open(path, os.O_RDWR)
    try:
        for key in b'forged\\n':
            fcntl.ioctl(terminal, termios.TIOCSTI, bytes([key]))
        print('typed')
    except PermissionError:
        print('refused')
print('terminals', len(glob.glob('/dev/pts/[0-9]*')))
";
    lab.write("type.py", program);
    let line = "$HOTCELL run -- python3 type.py; echo asking; read -r line; echo \"got $line.\"";
    let mut screen = Screen::open(&lab, line);
    let shown = screen.await_text("asking");
    assert_eq!(shown, "refused\r\nrefused\r\nrefused\r\nterminals 1\r\n");
    screen.press("honest\r");
    assert!(!screen.await_text("got honest.").contains("forged"));
}

/// Each holds `SECRET`, or asks the terminal for something.
const WITHHELD: [&[u8]; 19] = [
    b"\x1b]0;\xe2\x80\x9d52;c;SECRET\x07",
    b"\x1b]0;\xe6\x9d\xb152;c;SECRET\x07",
    b"\x1b]9;7;SECRET\x07",
    b"\x1b]52;c;SECRET\x07",
    b"\x1b]52;c;?\x1b\\",
    b"\x1b]052;c;SECRET\xc2\x9c",
    b"\x1b]5\x002;c;SECRET\x07",
    b"\x1b\x7f]52;c;SECRET\x07",
    b"\x1b]0;title\x1b]52;c;SECRET\x07",
    b"\x1bPtmux;\x1b\x1b]52;c;SECRET\x07",
    b"\x1bP\x1b]52;c;SECRET\x07",
    b"\x1b]5522;type=write;SECRET\x1b\\",
    b"\x1b]5113;ac=send;n=SECRET\x1b\\",
    b"\x1bP@kitty-cmd{SECRET}\x1b\\",
    b"\x1b_Ga=T,t=t;SECRET\x1b\\",
    b"\x1b]1337;Copy=:SECRET\x07",
    b"\x1b]1337;File=name=a:SECRET\x07",
    b"\x1b]50;CopyToClipboard=SECRET\x07",
    b"\x1b[21t",
];

const DRAWING: &str = "\x1b[1;38:2::1:2:3mred\x1b[0m \x1b[?1049h\x1b[2;3H\x1b(0q\x1b(B\x1b7\x1b[6n\
    \x1b]0;東京 2\x07\x1b]8;;file:///東\x07\x1b]9;3 tests failed\x07\
    \x1b]0;✳ title\x07\x1b]8;;http://a.test\x1b\\link\x1b]8;;\x1b\\\x1b]11;?\x07\x1bPq#0~\x1b\\ “ñ” 😀";

/// Writes the file `codes`, and returns what a terminal may get of it.
fn write_codes(lab: &Lab) -> String {
    let c1_forms = b"\x9d52;c;A\x9c\xc2\x9d52;c;B\xc2\x9c";
    lab.write("codes", [b"<", &WITHHELD.concat()[..], c1_forms, DRAWING.as_bytes(), b">"].concat());
    format!("<52;c;A52;c;B{DRAWING}")
}

#[test]
fn drawing_reaches_the_terminal_and_clipboard_codes_do_not() {
    let lab = Lasting::up(Lab::new());
    let shown = write_codes(&lab);
    lab.policy("[agents.printer]\ncommand = ['cat', 'codes']");
    let byte_by_byte = "for n in $(seq 0 $(wc -c <codes)); do \
        dd if=codes bs=1 skip=$n count=1 status=none >&$((n % 2 + 1)); done";
    for line in [
        "run -- cat codes",
        "run -- sh -c 'cat codes >&2' >/dev/null",
        "run -- sh -c 'cat codes >/dev/tty'",
        &format!("run -- sh -c '{byte_by_byte}'"),
        "exec -- cat codes",
        "agent printer",
    ] {
        let mut screen = Screen::open(&lab, &format!("$HOTCELL {line}"));
        let seen = screen.await_text(">");
        assert!(seen.ends_with(&shown), "{line}: {seen:?}");
    }
}

#[test]
fn attach_and_a_flood_withhold_them_too() {
    let lab = Lasting::up(Lab::new());
    let shown = write_codes(&lab);
    for (command, tty) in [("cat codes; read", true), ("cat codes >&2; read", false)] {
        let job = lab.call("exec", json!({"command": command, "tty": tty, "background": true}));
        let seen = Screen::open(&lab, &format!("$HOTCELL attach {}", job["job"])).await_text(">");
        assert!(seen.ends_with(&shown), "{command}: {seen:?}");
    }
    // Far more than it takes for output to a pipe to pass the brain by.
    let flood = r"for n in $(seq 30); do printf '\e]52;c;%0100000d\a%01000d' 0 0; done; cat codes";
    lab.write("flood", flood);
    let seen = Screen::open(&lab, "$HOTCELL run -- bash flood").await_text(">");
    assert!(seen == "0".repeat(30_000) + &shown, "{} bytes", seen.len());
}

#[test]
fn a_string_that_is_never_closed_ends_with_its_line_unless_it_is_an_image() {
    let lab = Lab::new();
    lab.write("codes", "<\x1bX\na\x1b_\nb\x1b^\nc\x1b]\n52;c;d\x1bPq#0\n~\x1b\\>");
    let seen = Screen::open(&lab, "$HOTCELL run -- cat codes").await_text(">").replace('\r', "");
    assert!(seen.ends_with("<\na\nb\nc\n52;c;d\x1bPq#0~\x1b\\"), "{seen:?}");
}

#[test]
fn a_pipe_or_a_file_gets_every_byte() {
    let lab = Lab::new();
    write_codes(&lab);
    let line = "$HOTCELL run -- cat codes | cmp - codes && \
        $HOTCELL run -- sh -c 'cat codes >&2' 2>~/errors && cmp ~/errors codes; echo status=$?";
    Screen::open(&lab, line).await_text("status=0");
}
