//! PRP's two canonical JSON forms. They differ in key order and in how floats are printed.

use serde_json::Value;
use sha2::{Digest, Sha256};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// Keys by UTF-8 bytes, numbers as `serde_json` prints them: challenges and warm transitions.
    Rust,
    /// Keys by UTF-16 units, floats as JavaScript prints them: catalogs and tool inputs.
    /// This is not RFC 8785, which would round 64-bit integers.
    JavaScript,
}

impl Form {
    pub fn render(self, value: &Value) -> String {
        let mut out = String::new();
        self.write(value, &mut out);
        out
    }

    /// The SHA-256 of this form, in bare hex.
    pub fn digest(self, value: &Value) -> String {
        const_hex::encode(Sha256::digest(self.render(value)))
    }

    fn write(self, value: &Value, out: &mut String) {
        match value {
            Value::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    self.write(item, out);
                }
                out.push(']');
            }
            Value::Object(members) => {
                // Sorted here because a host application may turn on `preserve_order`.
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by(|(a, _), (b, _)| match self {
                    Self::Rust => a.cmp(b),
                    Self::JavaScript => a.encode_utf16().cmp(b.encode_utf16()),
                });
                out.push('{');
                for (index, (key, member)) in members.into_iter().enumerate() {
                    out.push_str(if index == 0 { "" } else { "," });
                    out.push_str(&crate::encoding::to_json(key));
                    out.push(':');
                    self.write(member, out);
                }
                out.push('}');
            }
            _ => match value.as_f64() {
                Some(float) if self == Self::JavaScript && value.is_f64() => {
                    out.push_str(ryu_js::Buffer::new().format(float));
                }
                _ => out.push_str(&value.to_string()),
            },
        }
    }
}

/// The `sha256:` digest that names a tool catalog or a tool input.
pub fn content_digest(value: &Value) -> String {
    format!("sha256:{}", Form::JavaScript.digest(value))
}
