#[derive(reconciler_core::GenReconciler)]
enum Bucket {
    Small,
}

fn main() {}
