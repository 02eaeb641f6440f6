//! Lays out the job file.

use batchline_api::{Type, quote, values::spelling::DecimalMark};

use super::{
    look::{Column, Findings},
    target::Plan,
    yaml::{Yaml, list, one_line, scalar},
};

/// A reader or a writer.
pub struct Part {
    pub kind: &'static str,
    /// `None` where the job leaves it to `run`.
    pub resource: Option<String>,
    pub options: Yaml,
}

impl Part {
    fn with(&self, options: &Yaml) -> Yaml {
        let mut all = Yaml::default();
        self.resource.iter().for_each(|name| _ = all.pair("use", name));
        all.append(options);
        all
    }

    fn under_kind(&self, options: &Yaml) -> Yaml {
        Yaml::default().nest(&format!("{}:", self.kind), &self.with(options)).clone()
    }

    pub fn text(&self) -> String {
        self.under_kind(&self.options).text()
    }
}

pub struct Draft<'a> {
    pub name: &'a str,
    pub reader: &'a Part,
    pub writer: &'a Part,
    pub findings: &'a Findings,
    pub plan: &'a Plan,
}

impl Draft<'_> {
    fn declared(&self) -> impl Iterator<Item = &Column> {
        self.findings.columns.iter().zip(&self.plan.declared).filter_map(|(it, is)| is.then_some(it))
    }

    /// What a person should look at before the job runs.
    pub fn warnings(&self) -> Vec<String> {
        let doubts = self.declared().filter_map(|Column { name, proposal, .. }| {
            let doubt = proposal.doubt.as_ref()?;
            let flags = [
                ("format: ", "; or draft again with --date-format"),
                ("`decimal:", "; or draft again with --decimal"),
            ];
            let mend = flags.into_iter().find_map(|(key, mend)| doubt.contains(key).then_some(mend));
            Some(format!("{} stays text, since {doubt}{}", quote(name), mend.unwrap_or_default()))
        });
        self.general_warnings().cloned().chain(doubts).map(|warning| one_line(&warning)).collect()
    }

    fn general_warnings(&self) -> impl Iterator<Item = &String> {
        self.findings.warnings.iter().chain(&self.plan.warnings)
    }

    pub fn text(&self) -> String {
        let (mut job, mut steps) = (Yaml::default(), Yaml::default());
        job.comment("If this job fails, the same command resumes it. Once it has completed, it runs only with --again.");
        self.general_warnings().for_each(|warning| _ = job.comment(&format!("Note: {warning}")));
        if let Some(statement) = &self.plan.create {
            let sql = self.writer.with(Yaml::default().block("run", statement));
            steps.nest("- name: create", Yaml::default().nest("sql:", &sql)).line("");
        }
        let mut step = Yaml::default();
        step.nest("read:", &self.read()).nest("process:", &self.process()).nest("write:", &self.write());
        step.comment("A bad row fails the step. To set some aside for `rejects` instead:");
        steps.nest("- name: load", step.comment("skip: { limit: 100 }"));
        job.pair("job", self.name).nest("steps:", &steps).text()
    }

    fn read(&self) -> Yaml {
        let (mut options, mut columns) = (self.reader.options.clone(), Yaml::default());
        if let Some(mark) = self.findings.decimal {
            options.pair("decimal", if mark == DecimalMark::Comma { "," } else { "." });
        }
        for Column { name, proposal, .. } in self.declared() {
            if let Some(doubt) = &proposal.doubt {
                columns.comment(&format!("text, since {doubt}"));
            }
            proposal.assumption.iter().for_each(|it| _ = columns.comment(it));
            let ty = if proposal.is_json { "json".to_owned() } else { proposal.ty.to_string() };
            match &proposal.format {
                Some(format) => {
                    columns.line(format!("{}: {{ type: {ty}, format: {} }}", scalar(name), scalar(format)))
                }
                None => columns.pair(name, &ty),
            };
        }
        if self.declared().any(|column| column.proposal.ty != Type::Text) {
            self.findings.basis.iter().for_each(|basis| _ = options.comment(basis));
        }
        self.reader.under_kind(options.nest("columns:", &columns))
    }

    fn process(&self) -> Yaml {
        let (mut process, mut renamed) = (Yaml::default(), Yaml::default());
        if !self.plan.dropped.is_empty() {
            process.line(format!("- drop: {}", list(&self.plan.dropped)));
        }
        self.plan.renamed.iter().for_each(|(old, new)| _ = renamed.pair(old, new));
        process.nest("- rename:", &renamed).clone()
    }

    fn write(&self) -> Yaml {
        let mut options = self.writer.options.clone();
        if let Some(key) = &self.plan.key {
            options.comment("Rows are appended. To update those that the table has already:");
            options.comment(&format!("upsert: {}", list(key)));
        }
        self.writer.under_kind(&options)
    }
}
