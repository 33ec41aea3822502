//! Latency over time, as inline SVG on a logarithmic scale.

use maud::{Markup, html};

use super::{Arm, Unit, label};
use crate::latency::{Latency, Point};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 250.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 16.0;
const TOP: f64 = 18.0;
const BOTTOM: f64 = HEIGHT - 24.0;
/// Anything faster is drawn at this many milliseconds.
const FLOOR_MS: f64 = 0.01;
/// As many as `page.css` has.
const COLOURS: usize = 5;

struct Scale {
    seconds: f64,
    /// Powers of ten, of milliseconds.
    lowest: i32,
    highest: i32,
}

impl Scale {
    fn fitting(arms: &[Arm]) -> Self {
        let points = || arms.iter().flat_map(lines).flat_map(|(_, line)| &line.over_time);
        let markers = arms.iter().flat_map(|arm| &arm.markers).map(|marker| marker.at_s);
        let fastest = points().map(|point| point.p50_ms).fold(f64::MAX, f64::min).max(FLOOR_MS);
        let slowest = points().map(|point| point.p99_ms).fold(FLOOR_MS, f64::max);
        let lowest = fastest.log10().floor() as i32;
        Self {
            seconds: points().map(|point| point.at_s).chain(markers).fold(0.1, f64::max),
            lowest,
            highest: (slowest.log10().ceil() as i32).max(lowest + 1),
        }
    }

    fn x(&self, seconds: f64) -> f64 {
        (LEFT + (RIGHT - LEFT) * seconds / self.seconds).round()
    }

    fn y(&self, ms: f64) -> f64 {
        let decades = ms.max(FLOOR_MS).log10() - f64::from(self.lowest);
        (BOTTOM - (BOTTOM - TOP) * decades / f64::from(self.highest - self.lowest)).round()
    }

    /// Round numbers of seconds, eight at most.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let decade = 10f64.powf((self.seconds / 7.0).log10().floor());
        let steps = [1.0, 2.0, 5.0].map(|factor| factor * decade);
        let step =
            steps.into_iter().find(|step| self.seconds / step < 8.0).unwrap_or(10.0 * decade);
        (0..=(self.seconds / step) as u32).map(move |tick| f64::from(tick) * step)
    }

    fn path(&self, line: &Latency, ms: fn(&Point) -> f64) -> String {
        let place = |point: &Point| format!("{},{} ", self.x(point.at_s), self.y(ms(point)));
        line.over_time.iter().map(place).collect()
    }
}

fn lines(arm: &Arm) -> impl Iterator<Item = (&String, &Latency)> {
    arm.latencies.iter().filter(|(_, latency)| !latency.over_time.is_empty())
}

/// One figure for each arm that has anything to plot, all on one scale.
pub(super) fn figures(arms: &[Arm]) -> Markup {
    let scale = Scale::fitting(arms);
    let plotted = arms.iter().filter(|arm| lines(arm).next().is_some());
    html! { .plots { @for arm in plotted { (figure(arm, &scale)) } } }
}

fn figure(arm: &Arm, scale: &Scale) -> Markup {
    let colour = |index: usize| format!("colour{}", index % COLOURS);
    html! {
        figure {
            figcaption {
                strong { (arm.name) }
                @for (index, (key, _)) in lines(arm).enumerate() {
                    span class=(colour(index)) { "● " (label(key)) }
                }
                span.muted { "p99 solid, p50 dotted" }
            }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img"
                aria-label={ "Latency over time: " (arm.title()) } {
                @for ms in (scale.lowest..=scale.highest).map(|power| 10f64.powi(power)) {
                    @let y = scale.y(ms);
                    line.rule x1=(LEFT) x2=(RIGHT) y1=(y) y2=(y) {}
                    text x=(LEFT - 6.0) y=(y + 4.0) text-anchor="end" { (Unit::Ms.show(Some(ms))) }
                }
                @for seconds in scale.ticks() {
                    text x=(scale.x(seconds)) y=(HEIGHT - 6.0) text-anchor="middle" {
                        (Unit::Ms.show(Some(seconds * 1e3)))
                    }
                }
                @for (index, (_, line)) in lines(arm).enumerate() {
                    g class=(colour(index)) {
                        polyline.median points=(scale.path(line, |point| point.p50_ms)) {}
                        polyline points=(scale.path(line, |point| point.p99_ms)) {}
                        @for point in &line.over_time {
                            circle cx=(scale.x(point.at_s)) cy=(scale.y(point.p99_ms)) r="1.6" {}
                        }
                    }
                }
                @for (index, marker) in arm.markers.iter().enumerate() {
                    @let x = scale.x(marker.at_s);
                    @let (shift, anchor) = if x < WIDTH * 0.75 { (4.0, "start") } else { (-4.0, "end") };
                    line.marker x1=(x) x2=(x) y1="2" y2=(BOTTOM) {}
                    // Staggered, since markers often come close together.
                    text.marker x=(x + shift) y=(12 + index % 4 * 13) text-anchor=(anchor) {
                        (marker.label)
                    }
                }
            }
        }
    }
}
