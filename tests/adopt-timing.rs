
// tests/adopt appends these to the README's code.
#[cfg(test)]
const LIVES: u32 = 200;

#[test]
fn whole_tests() -> anyhow::Result<()> {
    let started = std::time::Instant::now();
    (0..LIVES).try_for_each(|_| a_bucket_becomes_ready_and_goes())?;
    println!("the README's test, with all its set-up: {:.1?}", started.elapsed() / LIVES);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn lives_under_one_controller() -> anyhow::Result<()> {
    use kube::{Api, CustomResourceExt};

    let cluster = reconciler_core::testing::Cluster::new();
    cluster.register(Bucket::crd());
    let controller = Bucket::controller(cluster.client(), Buckets { cloud: Cloud });
    tokio::spawn(controller.run_until(std::future::pending::<()>()));
    let buckets = Api::default_namespaced(cluster.client());
    // A paused clock moves only when no task has anything left to do.
    let rest = || tokio::time::sleep(Duration::from_millis(1));
    rest().await;

    let started = std::time::Instant::now();
    for _ in 0..LIVES {
        buckets.create(&Default::default(), &Bucket::new("photos", BucketSpec { region: "eu".into() })).await?;
        rest().await;
        assert!(buckets.get("photos").await?.conditions().is_ready());
        buckets.delete("photos", &Default::default()).await?;
        rest().await;
        assert!(buckets.get_opt("photos").await?.is_none());
    }
    println!("one life from create to gone: {:.1?}", started.elapsed() / LIVES);
    Ok(())
}
