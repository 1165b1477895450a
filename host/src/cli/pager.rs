//! A text that scrolls, and knows how much of it has been on the screen.

use hotcell_store::LineKind;
use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::Paragraph;

#[derive(Default)]
pub struct Pager {
    /// They are safe to show.
    lines: Vec<(LineKind, String)>,
    /// The lines, broken to `width`.
    rows: Vec<(LineKind, String)>,
    width: usize,
    height: usize,
    top: usize,
    /// How many rows have been drawn, from the first on and without a gap.
    seen: usize,
}

impl Pager {
    pub fn new(lines: Vec<(LineKind, String)>) -> Self {
        Self { lines, ..Self::default() }
    }

    pub fn was_drawn(&self) -> bool {
        self.seen > 0
    }

    /// Whether every row has been on the screen.
    pub fn was_read(&self) -> bool {
        self.was_drawn() && self.seen >= self.rows.len()
    }

    /// Whether every row is on the screen now.
    pub fn fits(&self) -> bool {
        self.was_drawn() && self.rows.len() <= self.height
    }

    /// It never passes over a row that was not drawn, however fast the keys come.
    pub fn scroll(&mut self, rows: isize) {
        self.top = self.top.saturating_add_signed(rows).min(self.seen);
    }

    pub fn turn(&mut self, pages: isize) {
        self.scroll(pages * self.height as isize);
    }

    pub fn draw(&mut self, frame: &mut Frame, area: Rect) {
        if self.width != usize::from(area.width) {
            self.break_lines(area.width.into());
        }
        self.height = area.height.into();
        self.top = self.top.min(self.rows.len().saturating_sub(self.height));
        let shown = self.rows.iter().skip(self.top).take(self.height);
        let shown: Vec<_> = shown.map(|(kind, row)| Line::styled(row, style(*kind))).collect();
        self.seen = self.seen.max(self.top + shown.len());
        frame.render_widget(Paragraph::new(shown), area);
    }

    fn break_lines(&mut self, width: usize) {
        (self.width, self.top, self.seen) = (width, 0, 0);
        self.rows.clear();
        for (kind, line) in &self.lines {
            let (mut row, mut used) = (String::new(), 0);
            for character in line.chars() {
                let columns = Span::raw(&*character.encode_utf8(&mut [0; 4])).width();
                if used + columns > width {
                    self.rows.push((*kind, std::mem::take(&mut row)));
                    used = 0;
                }
                row.push(character);
                used += columns;
            }
            self.rows.push((*kind, row));
        }
    }
}

fn style(kind: LineKind) -> Style {
    match kind {
        LineKind::Heading => Style::new().bold(),
        LineKind::Hunk => Style::new().cyan(),
        LineKind::Added => Style::new().green(),
        LineKind::Removed => Style::new().red(),
        LineKind::Kept => Style::new(),
    }
}
