//! The screen of `review`: the run in sum, its calls, and the chosen one's files and diff.

use hotcell_checkpoint::wording::{self, count};
use hotcell_store::Difference;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{
    Block, Borders, Cell, List, ListState, Paragraph, Row, Table, TableState, Wrap,
};

use super::view::View;
use crate::cli::figures::span;

/// From this width on, the files stand beside the diff.
const WIDE: u16 = 100;

pub fn screen(frame: &mut Frame, view: &mut View) {
    let area = frame.area();
    let news = view.outcome.as_deref().unwrap_or_default();
    let news_rows = news.chars().count().div_ceil(area.width.max(1).into()).min(4) as u16;
    let rows = (view.listed().count().min(1000) as u16 + 2).min(area.height * 2 / 5);
    let [head, above, below, foot, keys] =
        Layout::vertical([Length(1), Length(rows), Fill(1), Length(news_rows), Length(1)])
            .areas(area);
    frame.render_widget(summary(view).bold(), head);
    calls(frame, above, view);
    frame.render_widget(Paragraph::new(news).yellow().wrap(Wrap { trim: false }), foot);
    let block = Block::new().borders(Borders::TOP);
    let inner = block.inner(below);
    frame.render_widget(block, below);
    if let Some((_, plan)) = &view.question {
        let choice = match (plan.is_blocked(), plan.waits_for_jobs()) {
            (false, _) => format!("Undo it, in {}?   y yes   n no", count(plan.paths(), "path")),
            (true, true) => "e end that work   n back".into(),
            (true, false) => "Undo its other files one by one.   n back".into(),
        };
        frame.render_widget(choice.reversed(), keys);
        return view.pager.draw(frame, inner);
    }
    let listed = view.shown.moves.len() + view.shown.differences.len();
    let [list, diff] = match inner.width >= WIDE {
        true => Layout::horizontal([Fill(1), Fill(2)]).spacing(1).areas(inner),
        false => {
            Layout::vertical([Length((listed.min(100) as u16).min(inner.height / 3)), Fill(1)])
                .areas(inner)
        }
    };
    files(frame, list, view);
    view.pager.draw(frame, diff);
    let undo = if view.file.is_some() { "u undo file" } else { "u undo call" };
    frame.render_widget(
        format!("↑↓ call   ←→ file   Space b scroll   {undo}   a all commands   q quit").dim(),
        keys,
    );
}

fn summary(view: &View) -> String {
    let (run, calls) = (&view.chain.run, &view.calls);
    let changing = calls.iter().filter(|call| !call.parts.is_empty()).count();
    let failed = calls.iter().filter(|call| call.failure.is_some()).count();
    let (all, age) =
        (count(calls.len(), "call"), span(hotcell_record::now().saturating_sub(run.started)));
    format!("Run {}, begun {age} ago: {all}, {changing} with changes, {failed} failed", run.id)
}

fn calls(frame: &mut Frame, area: Rect, view: &View) {
    let now = hotcell_record::now();
    let all = Row::new(["", "", "", "", "all that stands of this run"]).italic();
    let rows = view.listed().map(|call| {
        let state = match &call.failure {
            _ if call.is_undone => Cell::from("undone"),
            Some(failure) => Cell::from(failure.as_str()).red(),
            None => Cell::from(""),
        };
        let id = call.parts.last().map(|it| it.id.to_string()).unwrap_or_default();
        let age = span(now.saturating_sub(call.began_ms));
        let row = Row::new([
            id.into(),
            age.into(),
            state,
            call.files.as_str().into(),
            call.what.as_str().into(),
        ]);
        if call.is_undone || call.parts.is_empty() { row.dim() } else { row }
    });
    let table = Table::new(
        [all].into_iter().chain(rows),
        [Length(5), Length(6), Length(9), Fill(1), Fill(2)],
    )
    .header(Row::new(["ID", "AGO", "", "FILES", "CALL"]).bold())
    .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(view.row));
}

fn files(frame: &mut Frame, area: Rect, view: &View) {
    let renames =
        view.shown.moves.iter().map(|step| Line::from(format!("R {}", wording::renamed(step))));
    let line = |it: &Difference| match (&it.before, &it.after) {
        (None, _) => Line::from(format!("A {}", wording::name(it))).green(),
        (_, None) => Line::from(format!("D {}", wording::name(it))).red(),
        _ => Line::from(format!("M {}", wording::name(it))),
    };
    // Only those around the chosen one, since a call can have a million.
    let first = view.file.unwrap_or(0).saturating_sub(area.height.into());
    let lines = renames
        .chain(view.shown.differences.iter().map(line))
        .skip(first)
        .take(2 * usize::from(area.height) + 1);
    let mut state = ListState::default().with_selected(view.file.map(|file| file - first));
    frame.render_stateful_widget(
        List::new(lines).highlight_style(Style::new().reversed()),
        area,
        &mut state,
    );
}
