//! `hotcell logs`

use std::time::Duration;

use anyhow::Result;
use hotcell_record::{Event, Link, command_line};
use hotcell_text::escaped;
use serde_json::{Value, json};

use super::{Which, local_time, output};

/// How often `--follow` looks for more.
const POLL: Duration = Duration::from_millis(100);
/// How many of an event's files a line names.
const NAMED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,

    /// Go on showing events until the run ends
    #[arg(long, short)]
    follow: bool,

    /// Print JSON: one object, or with --follow a line for each event
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<u8> {
    let (_, mut archive, run) = args.which.find()?;
    let mut shown = Shown { previous: run.id.clone().into_bytes(), is_damaged: false };
    if args.follow {
        let mut follower = archive.follow(&run.id)?;
        while let Some(links) = follower.poll()? {
            for (event, hash) in links.iter().filter_map(|link| shown.take(link)) {
                let text = if args.json { to_json(&event, hash).to_string() } else { line(&event) };
                output::line(&text)?;
            }
            if links.is_empty() {
                std::thread::sleep(POLL);
            }
        }
    } else {
        let chain = archive.chain(&run.id);
        output::notes(&archive.notes);
        drop(archive);
        let chain = chain?;
        let mut events = chain.links.iter().filter_map(|link| shown.take(link));
        if args.json {
            let events: Vec<_> = events.map(|(event, hash)| to_json(&event, hash)).collect();
            output::json(&json!({"run": chain.run, "events": events}))?;
        } else {
            events.try_for_each(|(event, _)| output::line(&line(&event)))?;
        }
        shown.is_damaged |= chain.links.len() as u64 != chain.run.events;
    }
    if shown.is_damaged {
        output::note(
            "this run's events are damaged, so do not rely on them; `hotcell verify` says more.",
        );
    }
    Ok(0)
}

/// Checks the chain as it goes by.
struct Shown {
    previous: Vec<u8>,
    is_damaged: bool,
}

impl Shown {
    fn take(&mut self, link: &Link) -> Option<(Event, String)> {
        self.is_damaged |= !link.follows(&self.previous);
        self.previous.clone_from(&link.hash);
        Some((link.event()?, String::from_utf8_lossy(&link.hash).into_owned()))
    }
}

fn to_json(event: &Event, hash: String) -> Value {
    let Event { fields, kind, seq, time } = event;
    json!({"seq": seq, "time": time, "kind": kind, "fields": fields, "hash": hash})
}

fn line(event: &Event) -> String {
    let mut fields = event.fields.clone();
    let mut take = |name: &str| fields.as_object_mut().and_then(|all| all.shift_remove(name));
    let mut words = Vec::new();
    words.extend(take("job").map(|job| format!("job {job}")));
    match event.kind.as_str() {
        "command" => {
            ["argv", "line"].into_iter().for_each(|name| drop(take(name)));
            words.push(format!("$ {} #", command_line(&event.fields)));
        }
        "call" => {
            words.extend(take("tool").as_ref().and_then(Value::as_str).map(str::to_owned));
            words.extend(take("arguments").iter().flat_map(pairs));
            words.push("->".into());
            words.extend(take("result").iter().flat_map(pairs));
        }
        "files" => {
            let files = take("files").unwrap_or_default();
            let files = files.as_array().map_or(&[][..], Vec::as_slice);
            let text = |field: &Value| field.as_str().unwrap_or_default().to_owned();
            let named =
                files.iter().take(NAMED).map(|it| text(&it["change"]) + " " + &text(&it["path"]));
            words.push(named.collect::<Vec<_>>().join(", "));
            words
                .extend((files.len() > NAMED).then(|| format!("and {} more", files.len() - NAMED)));
        }
        "killed" => {
            words.push("hotcell was killed, or could not write, some time after this".into())
        }
        _ => {}
    }
    words.extend(pairs(&fields));
    escaped(&format!("{}  {:<10}  {}", local_time(event.time), event.kind, words.join(" ")))
}

fn pairs(fields: &Value) -> Vec<String> {
    let Some(fields) = fields.as_object() else { return vec![fields.to_string()] };
    let is_plain = |text: &str| !text.is_empty() && !text.contains([' ', '"', '=']);
    let pair = |(name, value): (&String, &Value)| match value.as_str().filter(|it| is_plain(it)) {
        Some(text) => format!("{name}={text}"),
        None => format!("{name}={value}"),
    };
    fields.iter().filter(|(_, value)| !value.is_null()).map(pair).collect()
}
