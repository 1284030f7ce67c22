//! CRDs and samples from folders, and spoiled copies of each sample, get the same answers.
//!
//! `DIFFERENTIAL_CORPUS` names the folders, as `PATH` does; without it they are the one beside this file.
//! `DIFFERENTIAL_SPOILS` is how many places in a sample get each spoil.

use std::{env, fs, path::Path};

use reconciler_tests::{World, eventually, scenario};
use serde_json::{Value, json};

use super::{
    older,
    step::Step,
    transcript::{Transcript, merge, post, with},
};

scenario!(real: a_corpus_gets_the_same_answers);

pub const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn read_documents(path: &Path, documents: &mut Vec<Value>) {
    if path.is_dir() {
        let mut paths = Vec::from_iter(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        paths.sort();
        paths.iter().for_each(|path| read_documents(path, documents));
    } else if path.extension().is_some_and(|it| it == "yaml" || it == "yml") {
        // One at a time, because the parser has a budget for each call.
        for text in fs::read_to_string(path).unwrap().split("\n---") {
            let document =
                serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            documents.push(document);
        }
    }
}

/// Keeps a `<` in the body from being read as a placeholder.
fn literal(step: Step) -> Step {
    Step { body: step.body.replace('<', r"\u003c"), ..step }
}

async fn a_corpus_gets_the_same_answers(world: World) {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("suite/differential/corpus");
    let folders = env::var_os("DIFFERENTIAL_CORPUS");
    let places = env::var("DIFFERENTIAL_SPOILS")
        .map_or(if folders.is_some() { 1 } else { 99 }, |it| it.parse().unwrap());
    let mut documents = Vec::new();
    env::split_paths(&folders.unwrap_or(own.into()))
        .for_each(|folder| read_documents(&folder, &mut documents));

    let (mut both, mut rng) = (Transcript::new(&world).await, fastrand::Rng::with_seed(1));
    if both.pair.is_older {
        documents.iter_mut().for_each(older::drop_newer_rules);
    }
    for crd in documents.iter().filter(|it| it["kind"] == "CustomResourceDefinition") {
        let spec = &crd["spec"];
        let [group, plural] = [&spec["group"], &spec["names"]["plural"]].map(|it| it.as_str().unwrap());
        let scope = if spec["scope"] == "Namespaced" { "/namespaces/<ns>" } else { "" };
        both.keeps_nulls = false;
        if both.expect(201, literal(post(CRDS, crd))).await[0]["code"] != 201 {
            continue;
        }
        both.keeps_nulls = true;
        let is_sample = |it: &&Value| {
            it["kind"] == spec["names"]["kind"]
                && it["apiVersion"].as_str().is_some_and(|it| it.starts_with(&format!("{group}/")))
        };
        for (index, sample) in documents.iter().filter(is_sample).enumerate() {
            let collection = format!("/apis/{}{scope}/{plural}", sample["apiVersion"].as_str().unwrap());
            let list = Step::new("GET", &collection).option("limit", 1);
            eventually(&collection, async || both.pair.real.send(&list).await["code"] == 200).await;
            let name = format!("{}-{index}", sample["metadata"]["name"].as_str().unwrap_or("sample"));
            let mut sample = sample.clone();
            sample["metadata"] =
                with(&sample["metadata"], json!({ "name": name, "namespace": null, "generateName": null }));
            let copies = spoil(&sample, places, &mut rng);
            for copy in &copies {
                both.compare_alone(&literal(post(&collection, copy)).option("dryRun", "All")).await;
            }
            if both.compare_alone(&literal(post(&collection, &sample))).await[0]["code"] == 201 {
                for copy in &copies {
                    both.compare_alone(
                        &literal(merge(&format!("{collection}/{name}"), copy)).option("dryRun", "All"),
                    )
                    .await;
                }
            }
        }
        both.pair.prepare(&Step::new("DELETE", format!("{CRDS}/{plural}.{group}"))).await;
    }
    assert!(both.codes.contains_key(&422), "nothing was refused: {:?}", both.codes);
    both.finish();
}

/// Copies of `sample` with a bad string, a negative number, an unknown field, a null or a missing field.
fn spoil(sample: &Value, places: usize, rng: &mut fastrand::Rng) -> Vec<Value> {
    let spoils: [fn(&Value) -> Option<Value>; 5] = [
        |it| it.is_string().then(|| json!("Not valid!")),
        |it| it.is_number().then(|| json!(-1)),
        |it| it.is_object().then(|| with(it, json!({ "unheardOf": 1 }))),
        |_| Some(Value::Null),
        |it| {
            let mut map = it.as_object()?.clone();
            map.remove(&map.keys().next_back()?.clone());
            Some(map.into())
        },
    ];
    let mut pointers = Vec::new();
    collect_pointers(sample, "", &mut pointers);
    pointers
        .retain(|it| !["/apiVersion", "/kind", "/metadata"].iter().any(|envelope| it.starts_with(envelope)));
    let mut copies = Vec::new();
    for spoil in spoils {
        rng.shuffle(&mut pointers);
        copies.extend(
            pointers
                .iter()
                .filter_map(|pointer| {
                    let mut copy = sample.clone();
                    let place = copy.pointer_mut(pointer)?;
                    *place = spoil(place)?;
                    Some(copy)
                })
                .take(places),
        );
    }
    copies
}

fn collect_pointers(value: &Value, at: &str, pointers: &mut Vec<String>) {
    let parts: Vec<_> = match value {
        Value::Object(map) => {
            map.iter().map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it)).collect()
        }
        Value::Array(items) => items.iter().enumerate().map(|(index, it)| (index.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    for (step, part) in parts {
        pointers.push(format!("{at}/{step}"));
        collect_pointers(part, &format!("{at}/{step}"), pointers);
    }
}
