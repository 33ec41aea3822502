//! The report as one page that loads nothing and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::gate::FAILED;
use super::grid::{Grid, listed};
use super::{Report, plot};

impl Report {
    pub fn html(&self) -> String {
        let title = format!("holdover load {}", self.scenario);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) }
                    style { (PreEscaped(include_str!("page.css"))) }
                }
                body {
                    h1 { (title) }
                    p.verdict.failed[!self.passed] { (self.verdict()) }
                    p { (listed(&self.settings)) }
                    @for note in &self.notes { p { (note) } }
                    (table(&Grid::of_ratios(&self.ratios)))
                    @for arms in self.groups() {
                        h2 { (arms[0].group) }
                        (plot::figures(arms))
                        (table(&Grid::of_arms(arms)))
                    }
                    h2 { "gates" }
                    (table(&Grid::of_gates(&self.gates)))
                    footer {
                        "Holdover " (self.release) ", " (format!("{:.0}", self.started_at)) ". "
                        (listed(&self.host))
                    }
                }
            }
        };
        page.into_string()
    }
}

fn table(grid: &Grid) -> Markup {
    html! {
        @if !grid.rows.is_empty() {
            .scrolls { table {
                thead { tr { @for heading in &grid.headings { th scope="col" { (heading) } } } }
                tbody {
                    @for row in &grid.rows {
                        tr.failed[row.iter().any(|cell| cell == FAILED)] {
                            @for cell in row { td { (cell) } }
                        }
                    }
                }
            } }
        }
    }
}
