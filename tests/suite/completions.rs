//! `hotcell completions`

use hotcell_tests::Lab;

#[test]
fn bash_completes_commands_and_editors() {
    let lab = Lab::new();
    lab.write("script", lab.hotcell(&["completions", "bash"]).ok());
    let complete = |words: &str| {
        let call = r#"_hotcell hotcell "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}""#;
        let words = format!("COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        lab.host(&format!(". ./script; {words}; {call}; echo ${{COMPREPLY[@]}}")).ok()
    };
    assert_eq!(complete("hotcell ini"), "init");
    assert_eq!(complete("hotcell init --editor c"), "claude codex cursor");
    lab.hotcell(&["completions", "csh"]).refused("zsh");
}
