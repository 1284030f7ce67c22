#[derive(reconciler_core::GenReconciler)]
struct Bucket<T> {
    spec: T,
}

fn main() {}
