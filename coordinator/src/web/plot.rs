//! The rate plot. Its lines are in a box of 100 by 100 that the page stretches.

use super::text;
use crate::timeline::Point;

pub struct Plot {
    /// The points of a polyline.
    pub line: String,
    /// From the top down, and from left to right.
    pub rates: [String; 3],
    pub times: [String; 3],
    pub mean: String,
    pub peak: String,
}

impl Plot {
    pub fn of(seconds: f64, points: &[Point]) -> Plot {
        let peak = points.iter().map(|point| point.rows_per_second).fold(0.0, f64::max);
        let top = round_up(peak * 1.05);
        let edge = |point: Option<&Point>, at| point.map(|point| Point { at, ..*point });
        let whole: Vec<_> = edge(points.first(), 0.0)
            .into_iter()
            .chain(points.iter().copied())
            .chain(edge(points.last(), seconds))
            .collect();
        let place = |point: &Point| {
            format!("{:.2},{:.2}", point.at / seconds * 100.0, 100.0 - point.rows_per_second / top * 100.0)
        };
        // Each point is in the middle of its span, so its span's end follows from the one before.
        let (_, rows) = points.iter().fold((0.0, 0.0), |(from, rows), point| {
            let length = 2.0 * (point.at - from);
            (from + length, rows + length * point.rows_per_second)
        });
        Plot {
            line: whole.iter().map(place).collect::<Vec<_>>().join(" "),
            rates: [top, top / 2.0, 0.0].map(text::short),
            times: ["0".to_owned(), text::span(seconds / 2.0), text::span(seconds)],
            mean: text::short(rows / seconds),
            peak: text::short(peak),
        }
    }
}

/// To a number whose half is also round.
fn round_up(rate: f64) -> f64 {
    let power = 10_f64.powf(rate.max(1.0).log10().floor());
    [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].into_iter().find(|step| step * power >= rate).unwrap_or(10.0) * power
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_spans_the_box_and_the_mean_weighs_by_time() {
        let points = [(0.5, 300.0), (2.5, 100.0)].map(|(at, rows_per_second)| Point { at, rows_per_second });
        let plot = Plot::of(4.0, &points);
        assert_eq!(plot.line, "0.00,25.00 12.50,25.00 62.50,75.00 100.00,75.00");
        assert_eq!([plot.mean, plot.peak], ["150", "300"]);
    }
}
