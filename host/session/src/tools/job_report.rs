//! What `exec` and `job` share: waiting for a job, and telling how it stands.

use std::fmt::Write;
use std::pin::pin;
use std::time::Duration;

use hotcell_cell::Status;
use hotcell_cell::jobs::{Excerpt, Job, Measure, State, Stream, Summary};
use hotcell_protocol::message::Limit;
use hotcell_text::escaped;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Outcome;
use super::call::Call;

/// Well under the minute after which some clients give up.
pub const DEFAULT_WAIT_MS: u64 = 30_000;
pub const DEFAULT_TIMEOUT_MS: u64 = 30 * 60_000;
/// A year. Longer times are cut to it, so that no clock overflows.
const LONGEST_MS: u64 = 365 * 24 * 3_600_000;
const PROGRESS_EVERY: Duration = Duration::from_secs(1);
/// How many jobs are listed that a caller has already seen end.
const LISTED_SEEN: usize = 20;

/// Zero means none.
pub fn deadline(timeout_ms: u64) -> Option<Duration> {
    (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms.min(LONGEST_MS)))
}

/// Waits up to `wait_ms` for `event`, and reports the job's progress meanwhile.
pub async fn wait<T>(
    call: &Call,
    job: &Job,
    wait_ms: u64,
    event: impl Future<Output = T>,
) -> Option<T> {
    let mut event = pin!(timeout(Duration::from_millis(wait_ms.min(LONGEST_MS)), event));
    let Some(progress) = &call.progress else { return event.await.ok() };
    loop {
        tokio::select! {
            result = &mut event => return result.ok(),
            () = sleep(PROGRESS_EVERY) => {
                let line = job.last_line().map_or("running".to_owned(), |line| escaped(&line));
                // A caller that is behind needs no more of them.
                let _ = progress.try_send(format!("job {}: {line}", job.id()));
            }
        }
    }
}

/// The job's state, with the output that no earlier result had.
pub fn news(job: &Job, room: usize) -> Outcome {
    let how = |stream, offset| {
        format!("see job action=read job={} stream={} offset={offset}", job.id(), name(stream))
    };
    report(job, job.take_output(room, Measure::Escaped, how))
}

pub fn page(job: &Job, stream: Stream, offset: u64, room: usize) -> Outcome {
    let (page, more) = job.page(stream, offset, room);
    let (dropped, next) = (page.dropped, more.then_some(page.end));
    let mut output = [Excerpt::default(), Excerpt::default()];
    output[stream as usize] = page;
    let mut outcome = report(job, output);
    outcome.set("next_offset", next);
    if dropped > 0 {
        outcome.say(&format!("[the {dropped} bytes before this page are no longer kept]"));
    }
    if let Some(next) = next {
        outcome.say(&format!("[more at offset={next}]"));
    }
    outcome
}

/// As [`news`], with whether the end of every process was confirmed.
pub fn killed(job: &Job, room: usize) -> Outcome {
    let mut outcome = news(job, room);
    let ending = job.summary().ending.and_then(Result::ok);
    let gone = ending.as_ref().is_some_and(|ending| ending.gone);
    outcome.say(if gone { "[all its processes are gone]" } else { "[not confirmed gone]" });
    let mut residual = Vec::new();
    for survivor in ending.iter().flat_map(|ending| &ending.residual).take(100) {
        let name = escaped(&survivor.name.chars().take(64).collect::<String>());
        outcome.say(&format!("[still there: {name}, pid {}]", survivor.pid));
        residual.push(json!({"pid": survivor.pid, "name": name}));
    }
    outcome.set("gone", gone);
    outcome.set("residual", residual);
    outcome
}

pub fn list(jobs: &[Summary]) -> Outcome {
    let stale = jobs.iter().filter(|job| job.seen).count().saturating_sub(LISTED_SEEN);
    let mut outcome = Outcome::new(if jobs.is_empty() { "no jobs" } else { "" });
    let (mut entries, mut passed) = (Vec::new(), 0);
    for job in jobs {
        if job.seen && passed < stale {
            passed += 1;
            continue;
        }
        let (line, age) = (escaped(&job.line), span(job.age));
        outcome.say(&format!("{}; started {age} ago: {line}", headline(job)));
        let mut entry = Outcome::default();
        set_state(&mut entry, job);
        entry.set("command", job.line.as_str());
        entry.set("age_ms", job.age.as_millis() as u64);
        entry.fields.retain(|_, value| !value.is_null());
        entries.push(Value::Object(entry.fields));
    }
    outcome.set("jobs", entries);
    outcome
}

fn report(job: &Job, [stdout, stderr]: [Excerpt; 2]) -> Outcome {
    let summary = job.summary();
    let mut outcome = Outcome::new(stdout.text.as_str());
    if !stderr.text.is_empty() {
        outcome.say("[stderr]");
        outcome.say(&stderr.text);
    }
    outcome.say(&format!("[{}]", headline(&summary)));
    set_state(&mut outcome, &summary);
    outcome.set("omitted_bytes", stdout.omitted + stderr.omitted);
    if stdout.dropped + stderr.dropped > 0 {
        outcome.set("dropped_bytes", stdout.dropped + stderr.dropped);
    }
    outcome.set("stdout", stdout.text);
    outcome.set("stderr", stderr.text);
    if let (State::Lost, Some(Err(why))) = (summary.state, &summary.ending) {
        outcome.fail(&format!("job {} was lost: {why}", summary.id));
    }
    outcome.add_notes(job.take_notes());
    outcome
}

fn set_state(outcome: &mut Outcome, job: &Summary) {
    let (code, signal) = match job.status {
        Some(Status::Code(code)) => (Some(code), None),
        Some(Status::Signal(signal)) => (None, Some(signal)),
        None => (None, None),
    };
    outcome.set("job", job.id);
    outcome.set("state", job.state.name());
    outcome.set("exit_code", code);
    outcome.set("signal", signal);
    outcome.set("left_running", job.left_running);
    outcome.set("expires_in_ms", job.expires_in.map(|left| left.as_millis() as u64));
    outcome.set("limit_hit", job.limit_hit.map(Limit::name));
}

fn headline(job: &Summary) -> String {
    let mut line = format!("job {} {}", job.id, job.state.name());
    let _ = match job.status {
        Some(Status::Code(code)) => write!(line, ", exit code {code}"),
        Some(Status::Signal(signal)) => write!(line, ", signal {signal}"),
        None => Ok(()),
    };
    if let Some(limit) = job.limit_hit {
        let _ = write!(line, ", hit the {} limit", limit.name());
    }
    if job.left_running {
        line += ", left processes running";
    }
    if let Some(left) = job.expires_in {
        let _ = write!(line, ", times out in {}", span(left));
    }
    line
}

fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

fn name(stream: Stream) -> &'static str {
    match stream {
        Stream::Stdout => "stdout",
        Stream::Stderr => "stderr",
    }
}
