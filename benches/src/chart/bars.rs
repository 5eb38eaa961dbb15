//! Ratios as horizontal bars, with their quartiles as whiskers.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{FONT, INK};
use crate::stats::Ratio;

const ROW_PIXELS: u32 = 26;
/// A longer bar is cut off here, or it would flatten the rest. Its figure is still given.
const LONGEST: f64 = 8.0;

pub struct Bar {
    pub label: String,
    pub colour: RGBColor,
    pub ratio: Option<Ratio>,
    pub note: String,
}

/// How ratios are laid along the axis. Every bar starts at position 0.
#[derive(Clone, Copy)]
pub enum Scale {
    Linear,
    /// Bars start at a ratio of 1, and a half is as long as a double.
    Logarithmic,
}

impl Scale {
    fn position(self, ratio: f64) -> f64 {
        match self {
            Self::Linear => ratio.min(LONGEST),
            Self::Logarithmic => ratio.clamp(1.0 / LONGEST, LONGEST).log2(),
        }
    }

    /// The positions that are shown, and the most labels that they get.
    fn extent(self, bars: &[Bar]) -> (Range<f64>, usize) {
        let ratios = || bars.iter().filter_map(|bar| bar.ratio);
        let low = ratios().map(|ratio| self.position(ratio.lower_quartile)).fold(-1.0, f64::min);
        let high = ratios().map(|ratio| self.position(ratio.upper_quartile)).fold(1.0, f64::max);
        match self {
            Self::Linear => (0.0..high, 6),
            Self::Logarithmic => {
                (low.floor()..high.ceil(), (high.ceil() - low.floor()) as usize + 1)
            }
        }
    }

    fn label(self, position: f64) -> String {
        match self {
            Self::Linear => format!("{position:.1}"),
            Self::Logarithmic => position.exp2().to_string(),
        }
    }
}

pub fn draw(path: &Path, title: &str, axis: &str, scale: Scale, bars: &[Bar]) -> Result<()> {
    let rows = bars.len() as f64;
    let size = (860, 110 + ROW_PIXELS * bars.len() as u32);
    let area = SVGBackend::new(path, size).into_drawing_area();
    area.fill(&WHITE)?;
    let (Range { start: left, end: right }, labels) = scale.extent(bars);
    let mut chart = ChartBuilder::on(&area.titled(title, (FONT, 20))?)
        .margin(12)
        .margin_left(140)
        .margin_right(260)
        .x_label_area_size(44)
        .build_cartesian_2d(left..right, 0.0..rows)?;
    let tick = |position: &f64| scale.label(*position);
    let mut mesh = chart.configure_mesh();
    mesh.disable_y_mesh().max_light_lines(0).x_labels(labels).label_style((FONT, 15));
    mesh.bold_line_style(INK.mix(0.1)).x_label_formatter(&tick).x_desc(axis).draw()?;

    let text = |side| (FONT, 16).into_font().color(&INK).pos(Pos::new(side, VPos::Center));
    let plot = chart.plotting_area();
    for (index, bar) in bars.iter().enumerate() {
        let y = rows - index as f64 - 0.5;
        let mut note = bar.note.clone();
        if let Some(ratio) = bar.ratio {
            let [low, median, high] = [ratio.lower_quartile, ratio.median, ratio.upper_quartile]
                .map(|x| scale.position(x));
            plot.draw(&Rectangle::new([(0.0, y - 0.35), (median, y + 0.35)], bar.colour.filled()))?;
            plot.draw(&PathElement::new([(low, y), (high, y)], INK.stroke_width(2)))?;
            note = format!("{:.2}x ({note})", ratio.median);
        }
        let label = Text::new(bar.label.clone(), (-8, 0), text(HPos::Right));
        plot.draw(&(EmptyElement::at((left, y)) + label))?;
        plot.draw(&(EmptyElement::at((right, y)) + Text::new(note, (10, 0), text(HPos::Left))))?;
    }
    let level = scale.position(1.0);
    plot.draw(&PathElement::new([(level, 0.0), (level, rows)], INK))?;
    Ok(area.present()?)
}
