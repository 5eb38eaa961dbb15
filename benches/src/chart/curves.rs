//! One style of the sweep, with a panel for each axis.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::{FONT, INK, colour};
use crate::contender::Side;
use crate::sweep::Series;

pub fn draw(path: &Path, style: &[Series]) -> Result<()> {
    let area = SVGBackend::new(path, (860, 600)).into_drawing_area();
    area.fill(&WHITE)?;
    let (name, reference) = (style[0].style, style[0].points[0].entries[0].name);
    let title = format!("{name}: server CPU of {reference} over ours; higher is better");
    for (area, series) in area.titled(&title, (FONT, 20))?.split_evenly((2, 2)).iter().zip(style) {
        panel(area, series)?;
    }
    Ok(area.present()?)
}

fn panel(area: &DrawingArea<SVGBackend, Shift>, series: &Series) -> Result<()> {
    let (values, curves) = (series.axis.values(), series.curves());
    let ratios = curves.iter().flat_map(|(_, ratios)| ratios).flatten();
    let top = ratios.map(|ratio| ratio.upper_quartile).fold(1.0, f64::max) * 1.15;
    // Each axis's values rise by a constant factor, so even spacing is a logarithmic scale.
    let last = values.len() as i32 - 1;
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .margin_right(32)
        .x_label_area_size(44)
        .y_label_area_size(40)
        .build_cartesian_2d(0..last, 0.0..top)?;
    let value = |index: &i32| values[*index as usize].to_string();
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0).y_labels(6).label_style((FONT, 15)).bold_line_style(INK.mix(0.1));
    mesh.x_label_formatter(&value).x_desc(series.axis.label()).draw()?;
    chart.draw_series(LineSeries::new([(0, 1.0), (last, 1.0)], INK))?;

    for (name, ratios) in curves {
        let pen = colour(name, Side::Twinloop).filled().stroke_width(2);
        let points = (0..).zip(&ratios).filter_map(|(x, ratio)| Some((x, (*ratio)?)));
        chart.draw_series(points.clone().map(|(x, ratio)| {
            PathElement::new([(x, ratio.lower_quartile), (x, ratio.upper_quartile)], pen)
        }))?;
        let line = LineSeries::new(points.map(|(x, ratio)| (x, ratio.median)), pen).point_size(3);
        let key = move |(x, y)| PathElement::new([(x, y), (x + 18, y)], pen);
        chart.draw_series(line)?.label(name).legend(key);
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::LowerLeft).label_font((FONT, 15)).draw()?)
}
