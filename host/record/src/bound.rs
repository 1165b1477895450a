//! Keeps an event's fields to a size.

use serde_json::Value;

/// What one event may hold while it waits to be redacted, in bytes.
pub const HEAVIEST_QUEUED: usize = 512 << 10;
/// What it may hold on the record.
const HEAVIEST: usize = 64 << 10;
const LONGEST_TEXT: usize = 16 << 10;
/// What any value is taken to weigh, besides its text.
const OVERHEAD: usize = 32;

/// Roughly the memory that it takes.
pub fn weight(value: &Value) -> usize {
    OVERHEAD
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(name, it)| name.len() + weight(it)).sum(),
            _ => 0,
        }
}

/// For what is not redacted yet. A text goes whole or not at all, since half a secret is not found.
pub fn lighten(fields: &mut Value) {
    fit(fields, HEAVIEST_QUEUED, &|text, room| {
        if text.len() > room {
            *text = format!("[{} bytes left out]", text.len());
        }
    });
}

/// For what is redacted.
pub fn truncate(fields: &mut Value) {
    fit(fields, HEAVIEST, &|text, room| {
        let kept = text.floor_char_boundary(room.min(LONGEST_TEXT));
        if kept < text.len() {
            *text = format!("{}[{} bytes left out]", &text[..kept], text.len() - kept);
        }
    });
}

/// Returns the weight that is left of `value`.
fn fit(value: &mut Value, room: usize, shorten: &impl Fn(&mut String, usize)) -> usize {
    let mut used = OVERHEAD;
    match value {
        Value::String(text) => {
            shorten(text, room);
            used += text.len();
        }
        Value::Array(items) => {
            let count = items.len();
            items.retain_mut(|item| {
                let fits = used < room;
                used += if fits { fit(item, room - used, shorten) } else { 0 };
                fits
            });
            if items.len() < count {
                items.push(format!("[{} more left out]", count - items.len()).into());
            }
        }
        Value::Object(fields) => {
            let count = fields.len();
            fields.retain(|name, field| {
                let fits = used + name.len() < room;
                // Half of what is left, so that one large field does not crowd out the others.
                used += if fits { name.len() + fit(field, (room - used) / 2, shorten) } else { 0 };
                fits
            });
            if fields.len() < count {
                fields.insert("left_out".into(), (count - fields.len()).into());
            }
        }
        _ => {}
    }
    used
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_large_field_is_cut_and_its_neighbours_stay() {
        let mut fields = json!({"argv": vec!["word"; 100_000], "b": "ñ".repeat(50_000), "job": 7});
        truncate(&mut fields);
        assert!(fields.to_string().len() < HEAVIEST);
        assert!(fields["argv"].to_string().ends_with("more left out]\"]"));
        assert!(fields["b"].as_str().unwrap().starts_with("ñññ"));
        assert_eq!(fields["job"], 7);
    }

    #[test]
    fn before_redaction_no_text_is_cut_in_two() {
        let mut fields = json!({"a": "x".repeat(HEAVIEST_QUEUED), "b": "small"});
        lighten(&mut fields);
        assert_eq!(fields, json!({"a": "[524288 bytes left out]", "b": "small"}));
    }
}
