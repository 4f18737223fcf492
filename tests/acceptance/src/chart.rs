//! Queries, pool waiters and latency over time, before and after.

use std::path::Path;

use plotters::prelude::*;

use crate::prometheus::Prometheus;
use crate::run::{LENGTH, Record};

const LINES: [(&str, RGBColor); 2] =
    [("before: check, then load", RGBColor(213, 94, 0)), ("after: sync and stale", RGBColor(0, 114, 178))];

const PANELS: [(&str, &str); 3] = [
    ("Database queries so far", "sum(catalog_queries_total{RUN})"),
    ("Callers waiting for the pool", "sum(catalog_pool_waiting{RUN})"),
    (
        "Latency over the last second, p99 in ms",
        "1000 * histogram_quantile(0.99, sum by (le) (rate(catalog_request_seconds_bucket{RUN}[1s])))",
    ),
];

pub fn draw(path: &Path, prometheus: &Prometheus, records: [&Record; 2]) -> anyhow::Result<()> {
    let page = SVGBackend::new(path, (860, 540)).into_drawing_area();
    page.fill(&WHITE)?;
    for (place, (area, (title, query))) in page.split_evenly((3, 1)).iter().zip(PANELS).enumerate() {
        let mut lines = Vec::new();
        for record in records {
            let start = record.began - 0.5;
            let samples = prometheus.range(&query.replace("RUN", &record.series()), start, start + LENGTH)?;
            let points = samples.into_iter().filter(|(_, value)| value.is_finite());
            lines.push(Vec::from_iter(points.map(|(time, value)| (time - start, value))));
        }
        let top = lines.iter().flatten().map(|(_, value)| *value).fold(1.0, f64::max);
        let mut chart = ChartBuilder::on(area)
            .caption(title, ("sans-serif", 17))
            .margin(8)
            .margin_right(24)
            .x_label_area_size(22)
            .y_label_area_size(48)
            .build_cartesian_2d(0.0..LENGTH, -0.02 * top..1.05 * top)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .label_style(("sans-serif", 14))
            .x_label_formatter(&|seconds| format!("{seconds} s"))
            .y_label_formatter(&|value| format!("{value:.0}"))
            .y_labels(5)
            .draw()?;
        for (points, (label, colour)) in lines.into_iter().zip(LINES) {
            let style = colour.stroke_width(2);
            let swatch = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
            chart.draw_series(LineSeries::new(points, style))?.label(label).legend(swatch);
        }
        if place == 0 {
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15)).draw()?;
        }
    }
    Ok(page.present()?)
}
