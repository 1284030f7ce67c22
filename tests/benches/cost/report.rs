//! The results, as a Markdown table.

use crate::{
    phases::{Phase, Run},
    process::Contender,
};

pub fn print(objects: usize, runs: &[(Contender, Run)]) {
    let objects = objects as f64;
    let row = |title: &str, digits: usize, figure: &dyn Fn(&Run) -> f64| {
        let [library, by_hand, bare] = Contender::ALL.map(|contender| {
            let figures: Vec<_> =
                runs.iter().filter(|(ran, _)| *ran == contender).map(|(_, run)| figure(run)).collect();
            figures.iter().sum::<f64>() / figures.len() as f64
        });
        let show =
            |value: f64, digits| if value.is_finite() { format!("{value:.digits$}") } else { "-".into() };
        println!(
            "| {title} | {} | {} | {} | {} | {} |",
            show(library, digits),
            show(by_hand, digits),
            show(library / by_hand, 2),
            show(bare, digits),
            show(bare / by_hand, 2),
        );
    };
    let per_phase = |title: &str, digits, figure: &dyn Fn(&Phase) -> f64| {
        for (index, phase) in runs[0].1.phases.iter().enumerate() {
            row(&format!("{title}: {}", phase.name), digits, &|run| figure(&run.phases[index]));
        }
    };

    println!(
        "| {objects} objects, mean of the rounds | Library | By hand | Ratio | Bare | Ratio |\n|---|---|---|---|---|---|"
    );
    per_phase("Requests per object", 2, &|phase| phase.requests as f64 / objects);
    row("Requests refused, in all", 0, &|run| run.phases.iter().map(|phase| phase.refused as f64).sum());
    per_phase("Hook calls per object", 2, &|phase| phase.calls as f64 / objects);
    per_phase("CPU per object, µs", 0, &|phase| phase.cpu.as_secs_f64() * 1e6 / objects);
    per_phase("Time, s", 1, &|phase| phase.took.as_secs_f64());
    row("Peak memory, MiB", 1, &|run| run.peak_kib as f64 / 1024.0);
    row("Peak memory above idle, KiB per object", 2, &|run| {
        run.peak_kib.saturating_sub(run.idle_kib) as f64 / objects
    });
    row("Fresh change during a restart, ms", 0, &|run| run.fresh_change.as_secs_f64() * 1e3);
}
