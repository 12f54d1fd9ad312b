//! Draws the chart in docs/performance.md.

use std::{
    error::Error,
    path::{Path, PathBuf},
};

use plotters::prelude::*;

use crate::{rig::PRODUCT, stopwatch::Laps};

const OURS: RGBColor = RGBColor(9, 105, 218);
const FLOOR: RGBColor = RGBColor(140, 149, 159);

/// Draws the chart and returns its path. Each run has the times of its creations, changes and
/// deletions.
pub fn progress(ours: &[Laps; 3], floors: [&[Laps; 3]; 2]) -> Result<PathBuf, Box<dyn Error>> {
    let path = Path::new(PRODUCT.logs).join("performance.svg");
    let sheet = SVGBackend::new(&path, (990, 300)).into_drawing_area();
    sheet.fill(&WHITE)?;
    let panels = sheet.split_evenly((1, 3)).into_iter().zip([
        "Tables Ready",
        "Tables changed",
        "Tables proven gone",
    ]);
    for (phase, (panel, title)) in panels.enumerate() {
        let [before, after, ours] = [floors[0], floors[1], ours].map(|laps| &laps[phase]);
        let end = before.last().max(after.last()).max(ours.last());
        let mut chart = ChartBuilder::on(&panel)
            .caption(title, ("sans-serif", 18))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(44)
            .build_cartesian_2d(0.0..end, 0..1000_usize)?;
        let mut mesh = chart.configure_mesh();
        mesh.disable_mesh().label_style(("sans-serif", 14)).y_labels(6).x_desc("seconds");
        mesh.x_label_formatter(&|seconds| format!("{seconds:.0}")).draw()?;
        let curve = |laps: &Laps, colour: RGBColor| {
            LineSeries::new(laps.0.iter().copied().zip(1..).step_by(9), colour.stroke_width(2))
        };
        let key = |colour: RGBColor| {
            move |(x, y)| PathElement::new([(x, y), (x + 18, y)], colour.stroke_width(2))
        };
        chart.draw_series(curve(before, FLOOR))?;
        chart.draw_series(curve(after, FLOOR))?.label("floor, before and after").legend(key(FLOOR));
        chart.draw_series(curve(ours, OURS))?.label("Tablekeeper").legend(key(OURS));
        let mut legend = chart.configure_series_labels();
        legend.label_font(("sans-serif", 14)).position(SeriesLabelPosition::UpperLeft).draw()?;
    }
    sheet.present()?;
    Ok(path.clone())
}
