
// tests/adopt appends this to the README's code.
#[test]
fn many_lives() -> anyhow::Result<()> {
    const LIVES: u32 = 200;
    let started = std::time::Instant::now();
    (0..LIVES).try_for_each(|_| a_bucket_becomes_ready_and_goes())?;
    println!("one life, with a new runtime, cluster and controller: {:.1?}", started.elapsed() / LIVES);
    Ok(())
}
