//! Ordinary calls on the kinds that make Pods.

use reconciler_tests::{World, scenario};
use serde_json::{Value, json};

use super::{
    step::Step,
    transcript::{Transcript, apply, merge, post, rehearse, strategic, with},
};

scenario!(real: deployments_agree, pod_templates_agree, stateful_sets_agree, jobs_agree, pods_agree);

const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/<ns>/deployments";

fn workload(kind: &str, name: &str) -> Value {
    let labels = json!({ "app": "a" });
    let container = json!({ "name": "main", "image": "a:1", "ports": [{ "containerPort": 80 }], "env": [{ "name": "A", "value": "1" }] });
    json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": name },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
        },
    })
}

fn pod_spec(spec: Value) -> Value {
    let mut patch = json!({});
    patch["spec"]["template"]["spec"] = spec;
    patch
}

async fn deployments_agree(world: World) {
    let mut both = Transcript::new(&world).await;
    let (made, applied) = (&format!("{DEPLOYMENTS}/made"), &format!("{DEPLOYMENTS}/applied"));
    both.expect(201, post(DEPLOYMENTS, &workload("Deployment", "made"))).await;
    both.expect(409, post(DEPLOYMENTS, &workload("Deployment", "made")).option("dryRun", "All")).await;
    both.expect(200, Step::new("PUT", made).body(&workload("Deployment", "made"))).await;
    for patch in [
        json!({ "containers": [{ "name": "side", "image": "b" }] }),
        json!({ "containers": [{ "name": "main", "env": [{ "name": "B", "value": "2" }, { "name": "A", "value": null }] }] }),
        json!({ "$setElementOrder/containers": [{ "name": "main" }, { "name": "side" }] }),
        json!({ "volumes": [{ "name": "v", "emptyDir": {} }] }),
        json!({ "volumes": [{ "name": "v", "$retainKeys": ["name", "secret"], "secret": { "secretName": "s" } }] }),
        json!({ "containers": [{ "name": "side", "$patch": "delete" }] }),
        json!({ "containers": [{ "name": "only", "image": "c" }, { "$patch": "replace" }] }),
    ] {
        both.expect(200, strategic(made, &pod_spec(patch))).await;
    }
    both.expect(500, strategic(made, &pod_spec(json!({ "containers": [{ "image": "nameless" }] })))).await;
    let recreate = json!({ "spec": { "strategy": { "type": "Recreate" } } });
    let retained = with(&recreate, json!({ "spec": { "strategy": { "$retainKeys": ["type"] } } }));
    both.expect(200, strategic(made, &retained)).await;
    both.expect(200, apply(made, "ours", &workload("Deployment", "made"))).await;

    let ours = workload("Deployment", "applied");
    both.expect(201, apply(applied, "ours", &ours).option("dryRun", "All")).await;
    both.expect(201, apply(applied, "ours", &ours)).await;
    both.expect(200, apply(applied, "ours", &ours)).await;
    let head = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "applied" } });
    let sidecar = with(&head, pod_spec(json!({ "containers": [{ "name": "side", "image": "b" }] })));
    both.expect(200, apply(applied, "mesh", &sidecar)).await;
    let rival = with(&head, pod_spec(json!({ "containers": [{ "name": "main", "image": "b" }] })));
    let words = r#"conflict with "ours": .spec.template.spec.containers[name="main"].image"#;
    both.refuses(409, words, apply(applied, "rival", &rival)).await;
    let lean = with(&ours, pod_spec(json!({ "containers": [{ "name": "main", "image": "a:2" }] })));
    both.expect(200, apply(applied, "ours", &lean)).await;
    both.expect(200, apply(applied, "mesh", &head)).await;
    both.refuses(422, "may not be specified when strategy", apply(applied, "ours", &with(&lean, recreate)))
        .await;
    let labels = json!({ "app": "b" });
    let moved = json!({ "spec": { "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } } });
    both.refuses(422, "field is immutable", apply(applied, "ours", &with(&lean, moved))).await;
    let typo = with(&lean, json!({ "spec": { "replica": 2 } }));
    both.refuses(500, "field not declared in schema", apply(applied, "ours", &typo)).await;
    both.expect(201, rehearse(DEPLOYMENTS, &typo)).await;
    both.expect(400, rehearse(DEPLOYMENTS, &typo).option("fieldValidation", "Strict")).await;

    let scale = &format!("{applied}/scale");
    both.expect(200, Step::new("GET", scale)).await;
    both.expect(200, merge(scale, &json!({ "spec": { "replicas": 4 } }))).await;
    both.expect(200, apply(applied, "ours", &with(&lean, json!({ "spec": { "replicas": 3 } })))).await;
    both.expect(200, merge(scale, &json!({ "spec": { "replicas": 5 } }))).await;
    both.expect(422, merge(scale, &json!({ "spec": { "replicas": -1 } }))).await;
    let two = with(&lean, json!({ "spec": { "replicas": 2 } }));
    both.refuses(409, r#"with subresource "scale" using apps/v1"#, apply(applied, "ours", &two)).await;
    both.expect(200, apply(applied, "ours", &two).option("force", true)).await;
    both.expect(200, apply(applied, "ours", &lean)).await;
    let none = json!({ "apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": { "name": "applied" }, "spec": {} });
    both.expect(200, Step::new("PUT", scale).body(&none)).await;
    both.expect(
        409,
        Step::new("PUT", scale).body(&with(&none, json!({ "metadata": { "resourceVersion": "1" } }))),
    )
    .await;
    both.expect(
        200,
        apply(scale, "scaler", &with(&none, json!({ "spec": { "replicas": 3 } }))).option("force", true),
    )
    .await;

    let status = json!({ "status": { "observedGeneration": 1, "replicas": 1, "readyReplicas": 0 } });
    both.expect(200, merge(&format!("{applied}/status"), &status)).await;
    both.expect(200, merge(applied, &json!({ "metadata": { "annotations": { "a": "b" } } }))).await;
    both.expect(200, Step::new("GET", DEPLOYMENTS)).await;
    both.expect(200, Step::new("DELETE", applied)).await;

    for kind in ["DaemonSet", "ReplicaSet"] {
        let collection = format!("/apis/apps/v1/namespaces/<ns>/{}s", kind.to_lowercase());
        both.expect(201, post(&collection, &workload(kind, "a"))).await;
    }
    for path in [
        "/apis/apps/v2/deployments",
        "/apis/apps/v1/things",
        "/apis/no.example.com/v1/things",
        "/apis/no.example.com/v1",
    ] {
        for side in [&mut both.pair.real, &mut both.pair.embedded] {
            assert_eq!(side.send(&Step::new("GET", path)).await["code"], 404, "{path}");
        }
    }
    both.finish();
}

async fn pod_templates_agree(world: World) {
    let mut both = Transcript::new(&world).await;
    let container = |fields| {
        pod_spec(json!({ "containers": [with(&json!({ "name": "c", "image": "r:5000/a" }), fields)] }))
    };
    let amounts = json!({
        "cpu": 0.5, "memory": "1024Mi", "ephemeral-storage": "1.5Gi",
    });
    let variables = json!([
        { "name": "E", "value": "" },
        { "name": "F", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } },
        { "name": "R", "valueFrom": { "resourceFieldRef": { "resource": "limits.cpu" } } },
        { "name": "S", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k", "optional": false } } },
    ]);
    let volumes = json!([
        { "name": "a" }, { "name": "b", "configMap": { "name": "m" } }, { "name": "c", "hostPath": { "path": "/" } },
        { "name": "d", "projected": { "sources": [{ "serviceAccountToken": { "path": "t" } }] } },
        { "name": "e", "persistentVolumeClaim": { "claimName": "c", "readOnly": false } },
    ]);
    let mut cases = vec![
        (
            201,
            container(
                json!({ "resources": { "limits": amounts }, "env": variables, "args": [], "tty": false }),
            ),
        ),
        (
            201,
            container(
                json!({ "image": "a@sha256:".to_owned() + &"0".repeat(64), "securityContext": { "privileged": false, "runAsUser": 0 } }),
            ),
        ),
        (
            201,
            container(
                json!({ "readinessProbe": { "httpGet": { "port": "web" }, "initialDelaySeconds": 0 }, "livenessProbe": { "grpc": { "port": 1 } } }),
            ),
        ),
        (
            201,
            pod_spec(
                json!({ "volumes": volumes, "serviceAccountName": "a", "hostNetwork": false, "nodeSelector": {} }),
            ),
        ),
        (201, pod_spec(json!({ "tolerations": [{ "key": "k" }], "imagePullSecrets": [{ "name": "s" }] }))),
        (
            201,
            json!({ "spec": { "replicas": 0, "paused": false, "minReadySeconds": 0 }, "status": { "replicas": 3 } }),
        ),
        (400, json!({ "spec": { "replicas": "2" } })),
        (400, json!({ "spec": { "replicas": 1_u64 << 40 } })),
        (400, container(json!({ "resources": { "limits": { "cpu": "1 core" } } }))),
        (422, json!({ "spec": null })),
        (422, json!({ "spec": { "replicas": -1 } })),
        (422, json!({ "spec": { "selector": null } })),
        (422, json!({ "spec": { "selector": { "matchLabels": { "app": "other" } } } })),
        (422, json!({ "spec": { "template": { "metadata": { "labels": { "bad": "a b" } } } } })),
        (
            422,
            json!({ "spec": { "strategy": { "rollingUpdate": { "maxSurge": 0, "maxUnavailable": "0%" } } } }),
        ),
        (422, pod_spec(json!({ "containers": [] }))),
        (422, pod_spec(json!({ "restartPolicy": "Never" }))),
        (
            422,
            pod_spec(json!({ "containers": [{ "name": "a", "image": "a" }, { "name": "a", "image": "a" }] })),
        ),
        (
            422,
            pod_spec(json!({ "volumes": [{ "name": "v", "emptyDir": {}, "configMap": { "name": "m" } }] })),
        ),
        (422, pod_spec(json!({ "volumes": [{ "name": "v", "secret": {} }] }))),
    ];
    for amount in ["1000m", "0.0001", "12e6", "1500000", "0.5Ki", "1536Mi", "1.1Gi", "2000", "0Gi", "1e3"] {
        cases.push((201, container(json!({ "resources": { "requests": { "cpu": amount } } }))));
    }
    for fields in [
        json!({ "image": null }),
        json!({ "name": "Not_A_Label" }),
        json!({ "imagePullPolicy": "Sometimes" }),
        json!({ "ports": [{ "containerPort": 70_000 }, { "name": "a-name-that-is-too-long", "containerPort": 1 }] }),
        json!({ "volumeMounts": [{ "name": "absent", "mountPath": "/a" }] }),
        json!({ "resources": { "requests": { "cpu": 2 }, "limits": { "cpu": 1 } } }),
        json!({ "readinessProbe": {} }),
        json!({ "env": [{ "value": "nameless" }] }),
    ] {
        cases.push((422, container(fields)));
    }
    for (code, change) in cases {
        both.expect(code, rehearse(DEPLOYMENTS, &with(&workload("Deployment", "a"), change))).await;
    }
    both.finish();
}

async fn stateful_sets_agree(world: World) {
    const SETS: &str = "/apis/apps/v1/namespaces/<ns>/statefulsets";
    let mut both = Transcript::new(&world).await;
    let claims = |size| {
        let spec =
            json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
        json!({ "spec": { "volumeClaimTemplates": [{ "metadata": { "name": "data" }, "spec": spec }] } })
    };
    let mounted =
        json!([{ "name": "main", "image": "a", "volumeMounts": [{ "name": "data", "mountPath": "/data" }] }]);
    let set = with(
        &with(&workload("StatefulSet", "a"), claims("1024Mi")),
        pod_spec(json!({ "containers": mounted })),
    );
    let path = &format!("{SETS}/a");
    both.expect(201, rehearse(SETS, &set)).await;
    both.expect(201, apply(path, "ours", &set)).await;
    both.expect(200, apply(path, "ours", &with(&set, json!({ "spec": { "replicas": 3 } })))).await;
    for change in [
        claims("2Gi"),
        json!({ "spec": { "serviceName": "b" } }),
        json!({ "spec": { "podManagementPolicy": "Parallel" } }),
    ] {
        both.refuses(422, "updates to statefulset spec", apply(path, "ours", &with(&set, change))).await;
    }
    let on_delete = json!({ "spec": { "updateStrategy": { "type": "OnDelete" } } });
    both.expect(422, apply(path, "ours", &with(&set, on_delete.clone()))).await;
    both.expect(201, rehearse(SETS, &with(&set, on_delete))).await;
    both.expect(200, merge(&format!("{path}/scale"), &json!({ "spec": { "replicas": 2 } }))).await;
    both.expect(200, merge(&format!("{path}/status"), &json!({ "status": { "replicas": 2 } }))).await;
    both.expect(200, Step::new("DELETE", path)).await;
    both.finish();
}

async fn jobs_agree(world: World) {
    const JOBS: &str = "/apis/batch/v1/namespaces/<ns>/jobs";
    let mut both = Transcript::new(&world).await;
    let pod = |image| {
        pod_spec(json!({ "restartPolicy": "Never", "containers": [{ "name": "c", "image": image }] }))
    };
    let job =
        with(&json!({ "apiVersion": "batch/v1", "kind": "Job", "metadata": { "name": "a" } }), pod("a:1"));
    let path = &format!("{JOBS}/a");
    both.expect(201, rehearse(JOBS, &job)).await;
    let labelled = json!({ "metadata": { "labels": { "a": "b" } } });
    both.expect(201, rehearse(JOBS, &with(&job, labelled.clone()))).await;
    both.expect(
        201,
        rehearse(JOBS, &with(&job, json!({ "spec": { "parallelism": 2, "template": labelled } }))),
    )
    .await;
    both.expect(422, rehearse(JOBS, &with(&job, pod_spec(json!({ "restartPolicy": null }))))).await;
    both.expect(201, apply(path, "ours", &job)).await;
    both.expect(200, apply(path, "ours", &job)).await;
    both.refuses(422, "field is immutable", apply(path, "ours", &with(&job, pod("a:2")))).await;
    both.refuses(422, "field is immutable", merge(path, &json!({ "spec": { "completions": 2 } }))).await;
    both.expect(409, post(JOBS, &with(&job, pod("a:2"))).option("dryRun", "All")).await;
    both.expect(422, Step::new("PUT", path).body(&job)).await;
    both.expect(200, merge(path, &json!({ "spec": { "suspend": true, "backoffLimit": 0 } }))).await;
    both.expect(200, Step::new("DELETE", path)).await;

    let cron = json!({ "spec": { "schedule": "0 * * * *", "jobTemplate": pod("a:1") } });
    both.expect(201, rehearse("/apis/batch/v1/namespaces/<ns>/cronjobs", &cron)).await;
    let cron = with(&cron, json!({ "spec": { "schedule": "hourly" } }));
    both.expect(422, rehearse("/apis/batch/v1/namespaces/<ns>/cronjobs", &cron)).await;
    both.finish();
}

async fn pods_agree(world: World) {
    const PODS: &str = "/api/v1/namespaces/<ns>/pods";
    const BUDGETS: &str = "/apis/policy/v1/namespaces/<ns>/poddisruptionbudgets";
    let mut both = Transcript::new(&world).await;
    let container =
        json!({ "name": "c", "image": "a", "resources": { "limits": { "cpu": 1, "memory": "1Gi" } } });
    let pod = json!({ "metadata": { "name": "a", "labels": { "app": "a" } }, "spec": { "containers": [container] } });
    let path = &format!("{PODS}/a");
    both.expect(201, post(PODS, &pod)).await;
    both.expect(200, strategic(path, &json!({ "spec": { "containers": [{ "name": "c", "image": "b" }] } })))
        .await;
    both.refuses(422, "pod updates may not change", merge(path, &json!({ "spec": { "hostname": "h" } })))
        .await;

    let budget = json!({ "metadata": { "name": "b" }, "spec": { "minAvailable": 1, "selector": { "matchLabels": { "app": "a" } } } });
    both.expect(201, post(BUDGETS, &budget)).await;
    let allow = |count| {
        let status = json!({ "observedGeneration": 1, "disruptionsAllowed": count, "desiredHealthy": 1, "currentHealthy": 1 });
        merge(&format!("{BUDGETS}/b/status"), &json!({ "status": status }))
    };
    both.expect(200, allow(0)).await;
    let running =
        json!({ "status": { "phase": "Running", "conditions": [{ "type": "Ready", "status": "True" }] } });
    both.pair.prepare(&merge(&format!("{path}/status"), &running)).await;
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "a" } });
    let evict = post(&format!("{path}/eviction"), &eviction);
    both.refuses(429, "disruption budget", evict.clone()).await;
    both.expect(200, allow(1)).await;
    both.expect(201, evict.clone()).await;
    both.expect(404, evict).await;
    both.finish();
}
