//! A tasklet's `body`: YAML that is sent as JSON, with the job's values as data within it.

use batchline_api::{Failure, Node, Result, Scope, Setup};

use crate::{
    files::template::{Piece, Template, spell},
    json,
};

#[derive(Default)]
pub struct Body(Vec<Part>);

enum Part {
    Json(String),
    /// A string that is one `{name}` and nothing else, which keeps the value's type.
    Value(String),
    Text(Template),
}

impl Body {
    pub fn parse(node: &Node, setup: &Setup<'_>) -> Result<Body> {
        let mut body = Body::default();
        body.add(node, setup).map(|()| body)
    }

    fn push(&mut self, json: &str) {
        self.0.push(Part::Json(json.to_owned()));
    }

    fn add(&mut self, node: &Node, setup: &Setup<'_>) -> Result<()> {
        let is_literal = |text: &str| {
            node.is_plain() && !text.starts_with(['"', '[', '{']) && json::validate(text).is_ok()
        };
        match node.text() {
            _ if node.is_null() => self.push("null"),
            Some(text) if is_literal(text) => self.push(text),
            Some(text) => {
                self.0.push(string(Template::parse(text, setup).map_err(|it| it.on_line(node.line))?))
            }
            None if node.is_list() => {
                self.push("[");
                for (index, item) in node.read::<Vec<Node>>()?.iter().enumerate() {
                    self.push(if index == 0 { "" } else { "," });
                    self.add(item, setup)?;
                }
                self.push("]");
            }
            None => {
                self.push("{");
                for (index, (key, value)) in node.entries().iter().enumerate() {
                    let (key, mut lead): (String, _) =
                        (key.read()?, String::from(if index == 0 { "" } else { "," }));
                    if node.entries().len() == 1 && value.is_plain() && matches!(value.text(), Some("" | "~"))
                    {
                        return Err(Failure::invalid(format!("`{key}` has no value in the body"))
                            .on_line(node.line)
                            .advise(format!("write \"{{{key}}}\" in quotes, or `{key}: null`")));
                    }
                    json::write_string(&mut lead, &key);
                    self.push(&(lead + ":"));
                    self.add(value, setup)?;
                }
                self.push("}");
            }
        }
        Ok(())
    }

    pub fn fill(&self, scope: &Scope) -> Result<String> {
        let mut out = String::new();
        for part in &self.0 {
            match part {
                Part::Json(json) => out.push_str(json),
                Part::Value(name) => json::write_value(&mut out, &scope.value(name)?),
                Part::Text(template) => {
                    let pieces = template.pieces().iter().map(|piece| match piece {
                        Piece::Written(text) => Ok(text.clone()),
                        Piece::Value { name, format } => match scope.value(name)? {
                            value if value.text.is_none() => Ok(String::new()),
                            value => spell(name, value, format.as_deref(), scope),
                        },
                    });
                    json::write_string(&mut out, &pieces.collect::<Result<String>>()?);
                }
            }
        }
        Ok(out)
    }
}

fn string(template: Template) -> Part {
    match template.pieces() {
        [Piece::Written(before), Piece::Value { name, format: None }, Piece::Written(after)]
            if before.is_empty() && after.is_empty() =>
        {
            Part::Value(name.clone())
        }
        _ => Part::Text(template),
    }
}
