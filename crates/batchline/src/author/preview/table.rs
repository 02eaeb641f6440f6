//! A preview for people. Columns that do not fit the terminal go on in a further block.

use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};

use super::view::{Preview, View};
use crate::author::trial::printable;

const CELL_WIDTH_MAX: usize = 40;
/// Where there is no terminal.
const WIDTH: usize = 120;
const GAP: &str = "  ";

/// A column's name, its type and its values, all of one width.
type Cells = Vec<String>;

pub fn text(preview: &Preview) -> String {
    let width = Term::stdout().size_checked().map_or(WIDTH, |(_, columns)| columns.into());
    let notes = preview.notes.iter().map(|note| printable(note) + "\n");
    preview
        .views
        .iter()
        .map(|view| lines(view, width).join("\n") + "\n")
        .chain(notes)
        .collect::<Vec<_>>()
        .join("\n")
}

fn lines(view: &View, width: usize) -> Vec<String> {
    let View { step, role, kind, line, detail, .. } = view;
    let (verb, detail) =
        (if *role == "read" { role } else { "after" }, detail.as_deref().unwrap_or_default());
    let title = format!(
        "{step}, line {line}: {verb} {kind} {}",
        detail.split_whitespace().collect::<Vec<_>>().join(" ")
    );
    let mut lines = vec![printable(title.trim_end())];
    let numbers = view.rows.iter().map(|row| row.number.to_string());
    let numbers = cells(["#".to_owned(), String::new()].into_iter().chain(numbers), Alignment::Right);
    let columns = view.columns.iter().map(|(name, ty)| {
        let values = view.rows.iter().map(|row| match row.values.get(name) {
            Some(Some(text)) if text.is_empty() || text == "NULL" || text.trim() != text => {
                format!("\"{text}\"")
            }
            Some(Some(text)) => text.clone(),
            _ => "NULL".to_owned(),
        });
        let alignment = if ty.is_number() { Alignment::Right } else { Alignment::Left };
        cells([name.clone(), ty.to_string()].into_iter().chain(values), alignment)
    });
    for (index, block) in blocks(columns, width.saturating_sub(numbers[0].len())).iter().enumerate() {
        lines.extend((index > 0).then(String::new));
        for (at, number) in numbers.iter().enumerate() {
            let cells: Vec<_> =
                [number].into_iter().chain(block.iter().map(|it| &it[at])).map(String::as_str).collect();
            lines.push(cells.join(GAP).trim_end().to_owned());
        }
    }
    lines.extend(view.rows.is_empty().then(|| "no rows".to_owned()));
    let filtered: Vec<_> = view.filtered.iter().map(|row| format!("#{}", row.number)).collect();
    lines.extend((!filtered.is_empty()).then(|| format!("filtered: {}", filtered.join(", "))));
    lines.extend(view.refused.iter().map(|row| {
        printable(&format!(
            "refused: #{} ({}): {}",
            row.number,
            row.place,
            row.reason.as_deref().unwrap_or_default()
        ))
    }));
    lines
}

fn cells(texts: impl Iterator<Item = String>, alignment: Alignment) -> Cells {
    let shown = |text: String| {
        let start = printable(&text.chars().take(4 * CELL_WIDTH_MAX).collect::<String>());
        truncate_str(&start, CELL_WIDTH_MAX, "…").into_owned()
    };
    let texts: Vec<_> = texts.map(shown).collect();
    let width = texts.iter().map(|text| measure_text_width(text)).max().unwrap_or(0);
    texts.iter().map(|text| pad_str(text, width, alignment, None).into_owned()).collect()
}

fn blocks(columns: impl Iterator<Item = Cells>, room: usize) -> Vec<Vec<Cells>> {
    let (mut blocks, mut used) = (Vec::<Vec<Cells>>::new(), 0);
    for column in columns {
        let width = GAP.len() + measure_text_width(&column[0]);
        used += width;
        match blocks.last_mut().filter(|_| used <= room) {
            Some(block) => block.push(column),
            None => {
                blocks.push(vec![column]);
                used = width;
            }
        }
    }
    blocks
}
