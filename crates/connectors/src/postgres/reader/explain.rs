//! Asks the planner, which sees through views, queries, partitions, collations and row-level security.

use serde::Deserialize;
use sqlx::{Row, types::Json};

use crate::postgres::session::Session;

#[derive(Deserialize)]
struct Explained {
    #[serde(rename = "Plan")]
    root: Step,
}

#[derive(Deserialize)]
pub struct Step {
    #[serde(rename = "Node Type")]
    kind: String,
    #[serde(rename = "Plan Rows")]
    pub rows: f64,
    #[serde(rename = "Index Cond")]
    index_condition: Option<String>,
    #[serde(rename = "Parent Relationship", default)]
    role: String,
    #[serde(rename = "Plans", default)]
    inputs: Vec<Step>,
}

impl Step {
    pub async fn of(session: &mut Session, query: &str) -> sqlx::Result<Step> {
        let rows = session.run(&format!("EXPLAIN (FORMAT JSON) {query}")).await?;
        let Json([Explained { root }]) = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        Ok(root)
    }

    /// Whether its work grows with the range that is asked for, and not with the whole input.
    pub fn walks_an_index(&self) -> bool {
        let is_bounded = match self.kind.as_str() {
            "Index Scan" | "Index Only Scan" => self.index_condition.is_some(),
            "Append" | "Merge Append" | "Nested Loop" | "Memoize" | "Incremental Sort" | "Subquery Scan"
            | "Result" | "ProjectSet" => true,
            // These are as cheap as their input only where they are done for each row.
            "Aggregate" | "Limit" => self.role == "SubPlan",
            _ => false,
        };
        is_bounded && self.inputs.iter().all(Step::walks_an_index)
    }

    pub fn sorts(&self) -> bool {
        self.kind.ends_with("Sort") || self.inputs.iter().any(Step::sorts)
    }
}
