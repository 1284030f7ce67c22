//! The `GenReconciler` derive. Use it through `reconciler-core`.
