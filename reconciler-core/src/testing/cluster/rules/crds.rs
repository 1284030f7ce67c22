//! What makes a CustomResourceDefinition invalid.

use serde_json::Value;

use crate::testing::cluster::protocol::{object::Object, refusal::Cause};

pub(crate) fn check_crd(crd: &Value, causes: &mut Vec<Cause>) {
    let spec = &crd["spec"];
    let (group, names) = (spec.text("group"), &spec["names"]);
    if crd.name() != format!("{}.{group}", names.text("plural")) {
        causes.push(Cause::invalid(
            "metadata.name",
            &crd.meta()["name"],
            r#"must be spec.names.plural+"."+spec.group"#,
        ));
    }
    if !group.contains('.') {
        causes.push(Cause::invalid("spec.group", &spec["group"], "should be a domain with at least one dot"));
    }
    if names.text("kind").is_empty() {
        causes.push(Cause::required("spec.names.kind"));
    }
    if !matches!(spec.text("scope"), "Namespaced" | "Cluster") {
        causes.push(Cause::invalid("spec.scope", &spec["scope"], "must be Cluster or Namespaced"));
    }
    if spec.items("versions").iter().filter(|version| version["storage"] == true).count() != 1 {
        causes.push(Cause::invalid(
            "spec.versions",
            "[..]",
            "must have exactly one version marked as storage version",
        ));
    }
    for (index, version) in spec.items("versions").iter().enumerate() {
        if !version["schema"]["openAPIV3Schema"].is_object() {
            causes.push(Cause::required(format_args!("spec.versions[{index}].schema.openAPIV3Schema")));
        }
    }
}
