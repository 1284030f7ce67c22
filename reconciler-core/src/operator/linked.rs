//! Keeps the code of a feature out of the programs that do not ask for it.

/// The entry to a large part of a run. Only the setting that turns that part on names it, so in any other program the
/// linker drops it. A branch on the setting would keep it in the file, most of which ends up in memory.
/// The command line can turn on each part, so a program with that has them all.
#[derive(Clone, Copy)]
pub(super) struct Linked<F>(pub(super) F);
