//! Holding answers against the API's description, so that the two cannot drift apart.

use std::sync::LazyLock;

use serde_json::Value;

pub(crate) static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../src/admin/openapi.json")).unwrap()
});

#[track_caller]
pub(crate) fn check(method: &str, target: &str, status: u16, value: &Value) {
    let path = target.split('?').next().unwrap();
    let responses = &DESCRIPTION["paths"][path][method.to_lowercase()]["responses"];
    let response = resolve(&responses[if status == 200 { "200" } else { "default" }]);
    let (_, content) = response["content"].as_object().expect(target).iter().next().unwrap();
    assert!(fits(value, &content["schema"]), "{method} {target} is not described so: {value:#}");
}

fn resolve(schema: &Value) -> &Value {
    schema["$ref"].as_str().map_or(schema, |place| DESCRIPTION.pointer(&place[1..]).unwrap())
}

fn fits(value: &Value, schema: &Value) -> bool {
    let schema = resolve(schema);
    let list = |key: &str| schema[key].as_array().into_iter().flatten();
    let allows = |kind: &str| schema["type"] == kind || list("type").any(|it| it == kind);
    match value {
        _ if schema["anyOf"].is_array() => list("anyOf").any(|choice| fits(value, choice)),
        Value::Null => allows("null"),
        Value::Bool(_) => allows("boolean"),
        Value::Number(number) => allows("number") || allows("integer") && number.is_u64(),
        Value::String(_) => {
            allows("string") && (schema["enum"].is_null() || list("enum").any(|it| it == value))
        }
        Value::Array(items) => allows("array") && items.iter().all(|it| fits(it, &schema["items"])),
        Value::Object(_) if schema["properties"].is_null() => allows("object"),
        Value::Object(fields) => {
            list("required").all(|name| fields.contains_key(name.as_str().unwrap()))
                && fields.iter().all(|(name, field)| fits(field, &schema["properties"][name]))
        }
    }
}
