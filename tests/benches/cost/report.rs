//! The results, as a Markdown table.

use crate::{
    plan::{Phase, Plan, Side, Workload},
    stage::{Cost, Run},
};

type Figure<'a, T> = &'a dyn Fn(&T) -> f64;

pub fn print(workload: Workload, plan: &Plan, runs: &[(Side, Run)]) {
    let (objects, sides) = (plan.objects.get() as f64, plan.sides_of(workload));
    // Each side is followed by the library's figure over its own.
    let has_ratio = |side: Side| side != Side::Library && sides.contains(&Side::Library);
    let row = |title: &str, digits: usize, figure: Figure<'_, Run>| {
        let of = |side| Figures::of(runs.iter().filter(|(ran, _)| *ran == side).map(|(_, run)| figure(run)));
        let cells = sides.iter().flat_map(|&side| {
            [Some(of(side).show(digits)), has_ratio(side).then(|| of(Side::Library).ratio_to(&of(side)))]
        });
        println!("| {title} | {} |", Vec::from_iter(cells.flatten()).join(" | "));
    };
    let per_phase = |title: &str, digits, figure: Figure<'_, Cost>| {
        for (index, cost) in runs[0].1.costs.iter().enumerate() {
            row(&format!("{title}: {}", cost.phase), digits, &|run| figure(&run.costs[index]));
        }
    };
    let with_total = |title: &str, digits, figure: Figure<'_, Cost>| {
        per_phase(title, digits, figure);
        row(&format!("{title}: in all"), digits, &|run| run.sum(figure));
    };
    let cpu = |cost: &Cost| cost.cpu.as_secs_f64();
    let server_cpu = |cost: &Cost| cost.server.cpu.as_secs_f64();

    let titles =
        sides.iter().flat_map(|&side| [Some(side.to_string()), has_ratio(side).then(|| "ratio".into())]);
    let titles = Vec::from_iter(titles.flatten());
    println!("\n| {workload}, {objects} objects, median and range of the rounds | {} |", titles.join(" | "));
    println!("|---|{}", "---|".repeat(titles.len()));
    with_total("Requests per object", 2, &|cost| cost.server.requests as f64 / objects);
    row("Requests refused", 0, &|run| run.sum(&|cost| cost.server.refused as f64));
    row("Checks at a restart", 0, &|run| run.sum(&|cost| cost.server.checks as f64));
    row("Pages listed", 0, &|run| run.sum(&|cost| cost.server.lists as f64));
    per_phase("Hook calls per object", 2, &|cost| cost.calls as f64 / objects);
    with_total("Operator CPU per object, µs", 0, &|cost| cpu(cost) * 1e6 / objects);
    with_total("Server CPU per object, ms", 2, &|cost| server_cpu(cost) * 1e3 / objects);
    with_total("Allocated by the server, KiB per object", 0, &|cost| {
        cost.server.allocated_bytes / 1024.0 / objects
    });
    // Where the requests are the same, this holds although the machine's speed drifts.
    per_phase("Operator CPU, % of the server's", 1, &|cost| match cost.server.requests {
        0 => f64::NAN,
        _ => cpu(cost) / server_cpu(cost) * 100.0,
    });
    row("Operator CPU, % of the server's: in all", 2, &|run| run.sum(&cpu) / run.sum(&server_cpu) * 100.0);
    per_phase("Time, s", 1, &|cost| cost.took.as_secs_f64());
    row("Memory when idle, MiB", 1, &|run| run.idle.peak_kib as f64 / 1024.0);
    row("Peak memory, MiB", 1, &|run| run.most(|memory| memory.peak_kib) / 1024.0);
    row("Peak memory that is anonymous, MiB", 1, &|run| run.most(|memory| memory.anonymous_kib) / 1024.0);
    row("Peak memory above idle, KiB per object", 2, &|run| {
        (run.most(|memory| memory.peak_kib) - run.idle.peak_kib as f64) / objects
    });
    if workload == Workload::Trivial && plan.has(Phase::Overtake) {
        row("A change during a restart waits, ms", 0, &|run| run.overtaking.as_secs_f64() * 1e3);
    }
}

/// One figure from each round, sorted.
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
