#[derive(reconciler_core::GenReconciler)]
#[reconciler(no_finalizer)]
struct Audited;

fn main() {}
