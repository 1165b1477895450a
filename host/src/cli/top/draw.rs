//! The screen of `top`: the cells, then the chosen one's gauges and jobs.

use hotcell_session::JobStatus;
use hotcell_session::tools::ScopeTodos;
use hotcell_text::{escaped, escaped_lines, escaped_path};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Cell, LineGauge, Paragraph, Row, Table, TableState, Wrap};

use super::cells::{CellList, Sample};
use super::dialog::{Dialog, Item, Open};
use crate::cli::figures::{job_state, maybe, size, span};

pub fn screen(frame: &mut Frame, list: &CellList, dialog: &mut Dialog) {
    if let Some(open) = &mut dialog.open {
        return item(frame, open);
    }
    let mut pending = list.pending();
    let waiting = pending.next().map(|first| {
        let count = 1 + pending.count();
        Line::from(format!("{count} pending, r to answer. {}", first.in_short())).yellow()
    });
    let quarantined = list.backlogs.iter().filter_map(|backlog| {
        let name = backlog.places.workspace.file_name().unwrap_or_default();
        let (name, entries) = (escaped_path(name.as_ref()), backlog.quarantine_in_short()?);
        Some(Line::from(format!("Quarantined in {name}: {entries}")).yellow())
    });
    let outcome = dialog.outcome.iter().map(|it| it.as_str().into());
    let news: Vec<Line> = outcome.chain(waiting).chain(quarantined).collect();
    let rows = (list.cells.len().clamp(1, 1000) as u16 + 1).min(frame.area().height / 3).max(2);
    let [above, below, foot, keys] =
        Layout::vertical([Length(rows + 1), Fill(1), Length(news.len() as u16), Length(1)])
            .areas(frame.area());
    frame.render_widget(Paragraph::new(news), foot);
    frame.render_widget("↑↓ choose a cell   q quit".dim(), keys);
    match list.cells.values().nth(list.chosen()) {
        Some(chosen) => {
            cells(frame, Rect { height: above.height.saturating_sub(1), ..above }, list);
            details(frame, below, chosen);
        }
        None => frame.render_widget("No cells. `hotcell up` starts one.", above),
    }
}

/// It takes the whole screen. A request cannot be answered unless all of it fits, and a proposal
/// cannot be approved until all of it has been shown.
fn item(frame: &mut Frame, Open { item, pager }: &mut Open) {
    let [text, keys] = Layout::vertical([Fill(1), Length(1)]).areas(frame.area());
    pager.draw(frame, text);
    let choice = match item {
        Item::Request(..) if pager.fits() => {
            "y approve   s approve and save   n deny   r next   Esc back"
        }
        Item::Request(..) => "It does not fit. Enlarge the window, or Esc",
        Item::Proposal(..) if pager.was_read() => {
            "y approve   n deny   ↑↓ scroll   r next   Esc back"
        }
        Item::Proposal(..) => "Read to the end first: ↑↓ Space   n deny   r next   Esc back",
    };
    frame.render_widget(choice.reversed(), keys);
}

fn cells(frame: &mut Frame, area: Rect, list: &CellList) {
    let names = list.cells.keys().map(|name| name.to_string().len());
    let name = names.max().unwrap_or(0).clamp(4, 24) as u16;
    let rows = list.cells.values().map(|sample| {
        let cell = &sample.status;
        let state = if cell.error.is_some() { Style::new().red() } else { Style::new() };
        Row::new([
            cell.name.to_string().into(),
            cell.kind.name().into(),
            Cell::from(cell.state.as_str()).style(state),
            right(span(cell.age_ms)),
            right(cell.jobs.iter().filter(|job| job.is_live()).count().to_string()),
            right(maybe(cell.usage, |used| size(used.memory_bytes))),
            right(maybe(sample.load(), percent)),
            escaped(&cell.workspace).into(),
        ])
    });
    let widths = [name, 7, 11, 6, 4, 7, 5].map(Length).into_iter().chain([Fill(1)]);
    let table = Table::new(rows, widths)
        .header(heading(&["CELL", "KIND", "STATE"], &["AGE", "JOBS", "MEMORY", "CPU"], "WORKSPACE"))
        .row_highlight_style(Style::new().reversed());
    let mut state = TableState::new().with_selected(list.chosen());
    frame.render_stateful_widget(table, area, &mut state);
}

fn details(frame: &mut Frame, area: Rect, sample: &Sample) {
    let cell = &sample.status;
    let block = Block::new().borders(Borders::TOP).title(format!("{} ", cell.name).bold());
    let inner = block.inner(area);
    frame.render_widget(block, area);
    if let Some(error) = &cell.error {
        return frame
            .render_widget(Paragraph::new(escaped_lines(error)).wrap(Wrap::default()), inner);
    }
    let [meters, _, below] = Layout::vertical([Length(3), Length(1), Fill(1)]).areas(inner);
    gauges(frame, meters, sample);
    let below = todos(frame, below, &cell.todos);
    // Live jobs first, and the newest of each kind first, so that a short screen cuts the stale.
    let mut jobs: Vec<_> = cell.jobs.iter().rev().collect();
    jobs.sort_by_key(|job| !job.is_live());
    let rows = jobs.iter().map(|job| job_row(job, sample.loads.get(&job.job).copied()));
    let widths = [6, 12, 6, 5, 7, 5].map(Length).into_iter().chain([Fill(1)]);
    let heading = heading(&["JOB", "STATE"], &["AGE", "PIDS", "MEMORY", "CPU"], "COMMAND");
    frame.render_widget(Table::new(rows, widths).header(heading), below);
}

/// Takes up to half of `area`, at its foot, and returns the rest.
fn todos(frame: &mut Frame, area: Rect, lists: &[ScopeTodos]) -> Rect {
    let lines = lists.iter().flat_map(|list| list.lines().into_iter().enumerate());
    let lines = lines.map(|(at, line)| if at == 0 { line.bold().into() } else { line.into() });
    let lines: Vec<Line> = lines.take(usize::from(area.height / 2)).collect();
    let [rest, foot] = Layout::vertical([Fill(1), Length(lines.len() as u16)]).areas(area);
    frame.render_widget(Paragraph::new(lines), foot);
    rest
}

fn gauges(frame: &mut Frame, area: Rect, sample: &Sample) {
    let cell = &sample.status;
    let (Some(limits), Some(used)) = (&cell.limits, cell.usage) else { return };
    let count: fn(u64) -> String = |count| count.to_string();
    let all = [
        ("memory", Some(used.memory_bytes), limits.memory, size as fn(_) -> _),
        ("pids", Some(used.tasks), Some(limits.pids.into()), count),
        ("tmp", cell.tmp_bytes, limits.tmp, size),
    ];
    for ((name, used, most, show), line) in all.into_iter().zip(area.rows()) {
        let share = used.zip(most).map_or(0.0, |(used, most)| used as f64 / most.max(1) as f64);
        let label = format!("{name:7}{:>7} of {:7}", maybe(used, show), maybe(most, show));
        let gauge = LineGauge::default()
            .label(label)
            .ratio(share.min(1.0))
            .filled_symbol("━")
            .filled_style(if share < 0.9 { Color::Green } else { Color::Red })
            .unfilled_style(Style::new().dim());
        frame.render_widget(gauge, line);
    }
}

fn job_row(job: &JobStatus, load: Option<f64>) -> Row<'static> {
    let row = Row::new([
        job.job.to_string().into(),
        job_state(job).into(),
        right(span(job.age_ms)),
        right(maybe(job.usage, |used| used.tasks.to_string())),
        right(maybe(job.usage, |used| size(used.memory_bytes))),
        right(maybe(load, percent)),
        escaped(&job.command).into(),
    ]);
    if job.is_live() { row } else { row.dim() }
}

fn heading(words: &[&'static str], figures: &[&str], last: &'static str) -> Row<'static> {
    let figures = figures.iter().map(|&name| right(name.to_owned()));
    Row::new(words.iter().map(|&word| word.into()).chain(figures).chain([last.into()])).bold()
}

fn right(text: String) -> Cell<'static> {
    Line::from(text).right_aligned().into()
}

fn percent(load: f64) -> String {
    format!("{:.0}%", load * 100.0)
}
