//! The results, as a Markdown table.

use crate::{
    phases::{Phase, Run},
    process::Contender,
};

pub fn print(objects: usize, runs: &[(Contender, Run)]) {
    let objects = objects as f64;
    let row = |title: &str, digits: usize, figure: &dyn Fn(&Run) -> f64| {
        let [library, by_hand, bare] = Contender::ALL.map(|contender| {
            Figures::of(runs.iter().filter(|(ran, _)| *ran == contender).map(|(_, run)| figure(run)))
        });
        let cells = [
            library.show(digits),
            by_hand.show(digits),
            library.ratio_to(&by_hand),
            bare.show(digits),
            bare.ratio_to(&by_hand),
        ];
        println!("| {title} | {} |", cells.join(" | "));
    };
    let per_phase = |title: &str, digits, figure: &dyn Fn(&Phase) -> f64| {
        for (index, phase) in runs[0].1.phases.iter().enumerate() {
            row(&format!("{title}: {}", phase.name), digits, &|run| figure(&run.phases[index]));
        }
    };

    println!(
        "| {objects} objects, median and range of the rounds | Library | By hand | Ratio | Bare | Ratio |"
    );
    println!("|---|---|---|---|---|---|");
    per_phase("Requests per object", 2, &|phase| phase.server.requests as f64 / objects);
    row("Requests refused, in all", 0, &|run| {
        run.phases.iter().map(|phase| phase.server.refused as f64).sum()
    });
    per_phase("Requests to etcd per object", 2, &|phase| phase.server.etcd_requests / objects);
    per_phase("Allocated by the server, KiB per object", 0, &|phase| {
        phase.server.allocated_bytes / 1024.0 / objects
    });
    per_phase("Hook calls per object", 2, &|phase| phase.calls as f64 / objects);
    per_phase("CPU per object, µs", 0, &|phase| phase.cpu.as_secs_f64() * 1e6 / objects);
    per_phase("Time, s", 1, &|phase| phase.took.as_secs_f64());
    // This holds where the machine's speed drifts between runs. It needs a server that has work to do.
    per_phase("CPU, % of the server's", 1, &|phase| match phase.server.requests {
        0 => f64::NAN,
        _ => phase.cpu.div_duration_f64(phase.server.cpu) * 100.0,
    });
    row("Peak memory, MiB", 1, &|run| run.peak_kib() as f64 / 1024.0);
    row("Peak memory above idle, KiB per object", 2, &|run| {
        run.peak_kib().saturating_sub(run.idle_kib) as f64 / objects
    });
    row("Fresh change during a restart, ms", 0, &|run| run.fresh_change.as_secs_f64() * 1e3);
}

/// One figure from each round, sorted. There are none for an operator that did not run.
struct Figures(Vec<f64>);

impl Figures {
    fn of(rounds: impl Iterator<Item = f64>) -> Self {
        let mut figures: Vec<_> = rounds.filter(|figure| figure.is_finite()).collect();
        figures.sort_by(f64::total_cmp);
        Self(figures)
    }

    fn median(&self) -> Option<f64> {
        let last = self.0.len().checked_sub(1)?;
        Some(self.0[last / 2].midpoint(self.0[last.div_ceil(2)]))
    }

    fn show(&self, digits: usize) -> String {
        let Some(median) = self.median() else { return "-".into() };
        let [median, least, most] =
            [median, self.0[0], self.0[self.0.len() - 1]].map(|figure| format!("{figure:.digits$}"));
        if least == most { median } else { format!("{median} ({least} to {most})") }
    }

    fn ratio_to(&self, other: &Self) -> String {
        let ratio = self.median().zip(other.median()).map(|(ours, theirs)| ours / theirs);
        ratio.filter(|ratio| ratio.is_finite()).map_or_else(|| "-".into(), |ratio| format!("{ratio:.2}"))
    }
}
