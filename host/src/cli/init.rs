//! `hotcell init`: writes a policy file, and sets editors up to work through hotcell.

use std::env;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use hotcell_editors::wrap::Terms;
use hotcell_editors::{Change, Choices, Editor, Plan};
use hotcell_places::Places;
use hotcell_policy::Request;
use hotcell_text::escaped;
use similar::TextDiff;

use super::confirm::confirmed;
use super::{learn, output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("entry").args(["editor", "wrap"]).multiple(true))]
pub struct Args {
    /// The editor or agent to set up; may be given more than once
    #[arg(long, value_name = "EDITOR", value_delimiter = ',', ignore_case = true)]
    editor: Vec<Editor>,

    /// Leave the editor's own shell, file and web tools on
    #[arg(long, requires = "editor", conflicts_with = "remove")]
    keep_builtins: bool,

    /// Accept options and variables that an entry already has, though they could widen a cell
    #[arg(long, requires = "entry", conflicts_with = "remove")]
    keep_options: bool,

    /// Have Codex's own tools work in a cell, in every project, in place of hotcell's tools
    #[arg(long, conflicts_with_all = ["keep_builtins", "keep_options"])]
    native: bool,

    /// Run this other MCP server of your editors in a cell of its own
    #[arg(long, value_name = "SERVER", conflicts_with = "native")]
    wrap: Option<String>,

    #[command(flatten)]
    terms: Terms,

    /// Agree to changes that affect every project
    #[arg(long)]
    yes: bool,

    /// Show the changes as a diff, and make none
    #[arg(long)]
    dry_run: bool,

    /// Take back what init did for these editors or this server, or else all that it did here
    #[arg(long)]
    remove: bool,

    /// The folder to set up [default: the enclosing git work tree, else the current folder]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<u8> {
    let places = Places::find(args.workspace.as_deref())?;
    places.check_workspace()?;
    if args.workspace.is_none() {
        hotcell_policy::check_found_workspace(&places)?;
    }
    let _lock = (!args.dry_run).then(|| Plan::lock(&places)).transpose()?;
    let choices = Choices {
        editors: &args.editor,
        keep_builtins: args.keep_builtins,
        keep_options: args.keep_options,
        native: args.native,
        wrap: args.wrap.as_deref(),
        terms: &args.terms,
    };
    let plan = if args.remove {
        Plan::take_back(&places, &choices)
    } else {
        Plan::set_up(&places, &choices)
    };
    let plan = plan.map_err(|error| anyhow!("{error:#}\nNo file was changed."))?;
    output::notes(&plan.questions);
    if !args.dry_run {
        if !plan.questions.is_empty() && !confirmed(args.yes, "Change this for every project?")? {
            output::line("No file was changed.")?;
            return Ok(1);
        }
        plan.carry_out()?;
    }
    for change in &plan.changes {
        output::line(&if args.dry_run { diff(change) } else { summary(change) })?;
    }
    if plan.changes.is_empty() {
        output::line("Nothing to change.")?;
    }
    plan.notes.iter().for_each(|note| output::note(note));
    if !args.remove && !args.dry_run {
        warn(&places, &args.editor, &plan.server_policies)?;
        if args.wrap.is_none() {
            propose_registries(&places)?;
        }
        plan.next.iter().try_for_each(|step| output::line(step))?;
        output::line(if args.editor.is_empty() && args.wrap.is_none() {
            "To set an editor up: hotcell init --editor EDITOR"
        } else {
            "`hotcell doctor` says what still bypasses the cell."
        })?;
    }
    Ok(0)
}

/// Says what would keep the new set-up from working. Only `hotcell trust` accepts a policy.
fn warn(places: &Places, editors: &[Editor], server_policies: &[PathBuf]) -> Result<()> {
    let mut files = [None].into_iter().chain(server_policies.iter().map(|it| Some(it.as_path())));
    let load = |file| hotcell_policy::load(places, &Request { file, ..Request::default() }).err();
    if let Some(error) = files.find_map(load) {
        format!("no cell can start yet: {error:#}").lines().for_each(output::note);
    }
    for (editor, audit) in hotcell_editors::audit(places) {
        if let (true, Ok(audit)) = (editors.contains(&editor), audit) {
            let name = editor.name();
            for what in audit.obstacles.iter().chain(&audit.lacks) {
                output::note(&format!("{name}: {what}"));
            }
        }
    }
    if places.is_in_a_workspace(&env::current_exe()?) {
        output::note(
            "editors will run this hotcell, which lies in a workspace where a cell can replace \
             it; install it elsewhere and run init again",
        );
    }
    Ok(())
}

/// It only prints: a cell that reaches a registry can also publish to it.
fn propose_registries(places: &Places) -> Result<()> {
    let mut registries = hotcell_net::registries(&places.home);
    if let Ok(policy) = hotcell_policy::load(places, &Request::default()) {
        registries.retain(|registry| !registry.is_within(policy.destinations()));
    }
    if registries.is_empty() {
        return output::line("To find the hosts that a command needs: hotcell run --learn -- CMD");
    }
    output::line(&format!(
        "Your cargo, npm and pip settings name these registries. To let cells reach them, put this \
         at the top of your policy:\n  {}\nIf one serves its files from another host, \
         `hotcell run --learn -- CMD` finds that.",
        learn::allow_line(&Vec::from_iter(registries))
    ))
}

fn summary(change: &Change) -> String {
    let verb = match (&change.before, &change.after) {
        (None, _) => "created",
        (_, None) => "removed",
        _ => "changed",
    };
    format!("{verb} {}", change.name())
}

fn diff(change: &Change) -> String {
    let name = |text: &Option<String>| text.as_ref().map_or("/dev/null".into(), |_| change.name());
    let [before, after] = [&change.before, &change.after].map(|it| it.as_deref().unwrap_or(""));
    let diff = TextDiff::from_lines(before, after);
    let diff = diff.unified_diff().header(&name(&change.before), &name(&change.after)).to_string();
    let line = |line: &str| line.split('\t').map(escaped).collect::<Vec<_>>().join("\t");
    diff.lines().map(line).collect::<Vec<_>>().join("\n")
}
